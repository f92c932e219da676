"""Somebody at the console, who finds things by their roles and labels, as a screen reader would."""

from playwright.sync_api import expect

from tests.servers import ADMIN_KEY, eventually

# The first job of a run may wait for the trainer to compile.
TRAINING_MS = 300_000

expect.set_options(timeout=30_000)


class Visitor:
    """`refusals` are the HTTP statuses that the test provokes. Chromium logs each as an error."""

    def __init__(self, browser, url, downloads, key=ADMIN_KEY, locale="en-GB", refusals=()):
        self.url, self.faults, self._refusals, self._downloads = url, [], refusals, downloads
        self.page = browser.new_context(viewport={"width": 1280, "height": 800}, locale=locale).new_page()
        self.page.on("console", self._note_message)
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("request", self._note_request)
        self.page.goto(url)
        if key:
            self.sign_in(key)
            expect(self.page.locator("header nav [aria-current]")).to_be_visible()
            expect(self.page.locator("[type=password]")).to_have_count(0)
            self.page.locator("h1").wait_for()

    def sign_in(self, key):
        expect(self.page.locator("[type=password]")).to_be_focused()
        self.page.keyboard.insert_text(key)
        self.page.keyboard.press("Enter")

    def open(self, address):
        """Returns once all of the page has come."""
        before = self.page.locator("h1").element_handle()
        self.page.evaluate("address => location.hash = address", address)
        before.wait_for_element_state("hidden")
        self.page.locator("h1").wait_for()
        self.page.locator("main :is(.loading, progress:visible)").first.wait_for(state="detached")

    def find(self, role, name=None):
        return self.page.get_by_role(role, name=name, exact=True)

    def press(self, name):
        self.find("button", name).click()

    def follow(self, name):
        self.find("link", name).click()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def enter(self, label, text):
        """Replaces a field's text from the keyboard. In a stock Firefox, `fill` appends to a number."""
        self.field(label).press("ControlOrMeta+a")
        self.page.keyboard.type(text)

    def download(self, button):
        """The file's bytes. It watches the folder, since a stock Firefox does not announce the download."""
        before = set(self._downloads.iterdir())
        self.press(button)

        def saved():
            new = set(self._downloads.iterdir()) - before
            is_whole = new and not any(path.suffix in (".part", ".crdownload") for path in new)
            return is_whole and new.pop().read_bytes()

        return eventually(saved)

    def click_along(self, plot, share):
        """A plot has no box for a moment while it is drawn again."""
        while not (box := plot.bounding_box()):
            plot.wait_for()
        plot.click(position={"x": box["width"] * share, "y": 100})

    def panel(self, title):
        return self.page.locator("section.panel").filter(has=self.find("heading", title))

    def sees(self, *texts):
        for text in texts:
            expect(self.page.locator("main")).to_contain_text(text)

    def is_at(self, title, timeout=None):
        expect(self.page.locator("h1")).to_contain_text(title, timeout=timeout)

    def tab_to(self, target):
        """Fails if the Tab key alone cannot reach it."""
        element = target.element_handle()
        for _ in range(150):
            if element.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    def lit_nodes(self):
        self.page.locator(".node.lit").first.wait_for()
        for _ in range(3):  # A new view learns its size in one frame, and fills in the next.
            self.page.evaluate("new Promise(requestAnimationFrame)")
        return self.page.locator(".node.lit").evaluate_all("nodes => nodes.map(node => +node.dataset.node)")

    def _note_message(self, message):
        if message.type == "error" and not any(
            f"status of {code}" in message.text for code in self._refusals
        ):
            self.faults.append(message.text)

    def _note_request(self, request):
        if not request.url.removeprefix("blob:").startswith((f"{self.url}/", "data:")):
            self.faults.append(f"a request to {request.url}")
