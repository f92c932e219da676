"""What the tests of the policy, exploring and monitoring pages share."""

from playwright.sync_api import expect

from tests.calls import ok


def result(api, path, **request):
    job = ok(api.post(f"{path}?wait=400", json=request))
    assert job["status"] == "succeeded", job
    return job["result"]


def percent(share):
    return "\N{EN DASH}" if share is None else f"{share + 1e-12:.1%}"  # A browser rounds a half up.


def shows_rows(place, rows):
    """The table has rows with these cells, in this order."""
    expect(place.locator("tbody tr")).to_contain_text(["".join(map(str, cells)) for cells in rows])


def give_file(chooser, name, content):
    chooser.set_input_files({"name": name, "mimeType": "text/csv", "buffer": content})
