"""The words of the text and the picture, in English and in Chinese."""

from service.engine.explain.schemas import Language
from service.engine.model import Model
from service.printable import printable

APPROXIMATE = "Approximate: this summary tree is not the model, which has {} trees. Its fidelity (R²) is {}."

_CHINESE = {
    "all rows": "全部样本",
    "risk {}": "风险 {}",
    "approve": "通过",
    "review": "人工审核",
    "decline": "拒绝",
    "watch": "陪跑",
    "{} nodes below are not shown": "未显示下方 {} 个节点",
    "{}: {}, {} leaves": "{}：{}，{} 个叶节点",
    "Risk is the probability of {}.": "风险即“{}”的概率。",
    APPROXIMATE: "近似结果：此摘要树并非模型本身，模型共有 {} 棵树。保真度（R²）为 {}。",
    "missing": "缺失值",
    "other levels": "其他取值",
    "{}: blend the branches": "{}：按比例分到各分支",
    "{}: stop here": "{}：止于此节点",
    "{}: go to #{}": "{}：转到 #{}",
    "if unknown, use {}": "未知时改用 {}",
    "Rule {} ({}): {}": "规则 {}（{}）：{}",
    "{}: scorecard, scores from {} to {}": "{}：评分卡，评分范围 {} 至 {}",
    "Score = {} + the points of one bin in each table.": "评分 = 基础分 {} + 每张表中一个分箱的得分。",
    "Risk = 1 / (1 + {} x 2^((score - {}) / {})).": "风险 = 1 / (1 + {} x 2^((评分 - {}) / {}))。",
    "Cut-off: {} at a score of {} or less.": "决策阈值：评分不高于 {1} 时{0}。",
    "Bin": "分箱",
    "Points": "得分",
    "Rows": "样本数",
    "Bad rate": "坏样本率",
}


class Words:
    def __init__(self, language: Language | None) -> None:
        self._phrases = _CHINESE if language == "zh" else {}

    def say(self, phrase: str, *values: object) -> str:
        return printable(self._phrases.get(phrase, phrase).format(*values))

    def risk(self, model: Model) -> list[str]:
        positive = model.target.positive_class
        return [] if positive is None else [self.say("Risk is the probability of {}.", positive)]

    def rules(self, model: Model) -> list[str]:
        """List the policy's rules, since they can overrule any decision that is shown."""
        rules = model.rulebook.rules
        return [self.say("Rule {} ({}): {}", rule.id, self.say(rule.then), rule.when) for rule in rules]
