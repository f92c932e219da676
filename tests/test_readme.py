import json
import re
from pathlib import Path

import pytest

from service import demo
from service.engine import train

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_answer_shown_is_the_demos_real_one():
    request = json.loads(re.search(r"/predict .*? -d '(.*?)'", README, re.DOTALL)[1])
    shown = json.loads(re.sub("//.*", "", re.search("```jsonc(.*?)```", README, re.DOTALL)[1]))
    answer = train(demo.synthetic_loans(), **demo.OPTIONS).explain(request["record"])
    assert (shown["decision"], shown["risk"]) == (answer["decision"], pytest.approx(answer["risk"], abs=5e-4))
    assert shown["explanation"]["rule"] == answer["explanation"]["rule"]
    assert shown["explanation"]["reasons"] == [
        reason | {"contribution": round(reason["contribution"], 3)}
        for reason in answer["explanation"]["reasons"]
    ]


def test_the_manual_lists_every_page():
    assert set(re.findall(r"\(docs/(\S+\.md)\)", README)) == {page.name for page in ROOT.glob("docs/*.md")}
