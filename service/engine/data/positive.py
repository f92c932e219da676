"""Which of two classes is the bad outcome, where the request does not say."""

import re

from service.engine.data.levels import spelling
from service.engine.data.notice import Notice, shown
from service.engine.data.target import Target
from service.engine.jit import Array
from service.engine.options import Label

_BAD = (
    r"\b(?:bad|default|delinq|dlq|charged? ?off|writ(?:e|ten) ?off|overdue|past ?due|arrears|fraud|dpd|fpd)"
    r"|\b(?:late|npl)\b|坏|壞|违约|違約|逾期|欺诈|欺詐|不良|呆账|核销"
)
_GOOD = r"\b(?:good|paid|repaid|settled|performing|creditworthy)\b|^current$|好|正常|结清|还清"
_NOT = r"\b(?:not?|non|never|un) (?:fully |in )?|[未无無非不]|[没沒]有?"
_WORD = re.compile(f"({_NOT})??(?:({_BAD})|{_GOOD})")
_WHETHER = re.compile("是否|有[无無]|有[没沒]有")
_YES = {"1": "0", "true": "false", "yes": "no", "y": "n", "t": "f", "是": "否"}


def assumed_positive(target: Target, y: Array) -> tuple[Label, Notice]:
    first, second = (spelling(label) or "" for label in target.classes)
    yes = 1 if _YES.get(second.lower()) == first.lower() else -1 * (_YES.get(first.lower()) == second.lower())
    if lean := _badness(second) - _badness(first):
        why = "which reads as the bad outcome"
    elif lean := yes * _badness(target.name):
        why = f"since the column is named `{target.name}`"
    else:
        lean, why = 1 if y.sum() * 2 <= len(y) else -1, "the rarer class"
    label = target.classes[lean > 0]
    detail = f"`risk` is the probability of {shown(label)}, {why}. Set `positive_class` to choose."
    return label, Notice(code="positive_class_assumed", feature=target.name, detail=detail)


def _badness(text: str) -> int:
    """1 for `default` or `not paid`, -1 for `repaid` or `未逾期`, and 0 for `good_bad` or `status`."""
    words = _WHETHER.sub("", re.sub(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", " ", text).lower())
    words = re.sub(r"\b(non|un)(?=default|delinq|fraud|paid|perform)", r"\1 ", words)
    signs = {1 if bool(bad) != bool(negation) else -1 for negation, bad in _WORD.findall(words)}
    return sum(signs)
