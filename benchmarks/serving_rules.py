"""A policy of 20 rules, for the benchmarks of serving."""


def twenty_rules(inputs):
    """A rule on each numeric column, in three forms and of every kind. Each matches about 1% of the rows."""
    rules, names = [], inputs.columns
    for at in range(20):
        name, other = names[at % len(names)], names[(at + 7) % len(names)]
        low, high = (round(inputs[name].quantile(share), 3) for share in (0.01, 0.99))
        middle = round(inputs[other].median(), 3)
        forms = [
            f"{name} > {high}",
            f"{name} < {low} and {other} >= {middle}",
            f"{name} is missing or ({name} > {high} and not {other} > {middle})",
        ]
        then = ["decline", "review", "decline", "watch", "approve"][at % 5]
        rules.append({"id": f"rule_{at}", "when": forms[at % 3], "then": then, "reason": {"code": f"K{at}"}})
    return rules
