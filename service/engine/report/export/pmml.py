"""A model as PMML 4.4. One tree is a TreeModel; anything more is a chain whose last model answers."""

from collections.abc import Sequence

from service.engine.model import Model
from service.engine.options import Label
from service.engine.report.export.formula import Formula
from service.engine.report.export.markup import block, element
from service.engine.report.export.pmml_syntax import PmmlSyntax, type_of, typed
from service.engine.report.export.syntax import Line, Name
from service.engine.report.export.verdicts import verdicts

_TYPES = {"numeric": "double", "date": "string", "categorical": "string"}


def to_pmml(model: Model) -> str:
    return _Document(model).write()


class _Document:
    def __init__(self, model: Model) -> None:
        self._model, self._function = model, model.target.task
        self._syntax = PmmlSyntax([model.target.name, *(column.name for column in model.fields)])
        self._formula = Formula(model, self._syntax)
        self._read = [model.fields[feature] for feature in self._formula.inputs.names]
        self._label_type = type_of(model.classes) if model.classes else "double"

    def write(self) -> str:
        answering = self._tree_model() if self._formula.is_plain else self._regression_model()
        parts = [
            element("Header", element("Application", name="whytree")),
            self._dictionary(),
            block("TransformationDictionary", *self._syntax.early),
            self._chain(answering) if self._syntax.trees else answering,
        ]
        document = block("PMML", *parts, xmlns="http://www.dmg.org/PMML-4_4", version="4.4")
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}\n'

    def _dictionary(self) -> str:
        target = self._model.target
        values = [element("Value", value=label) for label in target.classes]
        kind = {"optype": "categorical"} if values else {}
        fields = [element("DataField", *values, name=target.name, **typed(self._label_type) | kind)]
        fields += [
            element("DataField", name=column.name, **typed(_TYPES[column.type])) for column in self._read
        ]
        return block("DataDictionary", *fields, numberOfFields=len(fields))

    def _schema(self, with_target: bool, more: Sequence[Name] = ()) -> str:
        names = [*(column.name for column in self._read), *(name.text for name in more)]
        target = [element("MiningField", name=self._model.target.name, usageType="target")] * with_target
        return element("MiningSchema", *target, *(element("MiningField", name=name) for name in names))

    def _tree_model(self) -> str:
        model, branches = self._model, self._formula.trees[0]
        tree, labels = branches.tree, model.predictor.labels(branches.tree.output)

        def describe(line: Line) -> tuple[dict[str, Label], str]:
            output, samples = tree.output[line.node].tolist(), float(tree.nodes["samples"][line.node])
            score = model.classes[labels[line.node]] if model.classes else output[0]
            shares = (
                element("ScoreDistribution", value=label, recordCount=samples * share, probability=share)
                for label, share in zip(model.classes, output, strict=False)
            )
            is_stop = not (line.opens or tree.is_leaf[line.node])
            name = f"{line.node}{'-stop' * is_stop}"
            return {"id": name, "score": score, "recordCount": samples}, "".join(shares)

        nodes = self._syntax.nodes(branches.lines(nested=True), describe)
        return self._answering("TreeModel", self._outputs(None), [nodes])

    def _regression_model(self) -> str:
        """Write a RegressionModel that only passes on what the formula has computed."""
        outputs, classes = self._formula.outputs(), self._model.classes
        categories: list[dict[str, Label]] = [{"targetCategory": label} for label in classes] or [{}]
        tables = [
            element(
                "RegressionTable",
                element("NumericPredictor", name=output.text, coefficient=1),
                intercept=0,
                **category,
            )
            for output, category in zip(outputs, categories, strict=True)
        ]
        return self._answering("RegressionModel", self._outputs(outputs), tables)

    def _outputs(self, computed: Sequence[Name] | None) -> list[str]:
        """Write the output fields, from the `computed` values or else from the TreeModel's own results."""
        syntax, formula, positive = self._syntax, self._formula, self._model.target.positive_index

        fields, classes = [], self._model.classes
        if computed:
            prediction = formula.prediction(computed)
        else:
            own = syntax.fresh(f"predicted_{self._model.target.name}")
            fields.append(_output_field(own, self._label_type, None, feature="predictedValue"))
            prediction = formula.answered(syntax.value(own))
        fields.append(_output_field(syntax.fresh("prediction"), self._label_type, prediction))
        names = [syntax.fresh(f"probability_{label}") for label in classes]
        for at, (name, label) in enumerate(zip(names, classes, strict=True)):
            value = syntax.value(computed[at]) if computed else None
            fields.append(_output_field(name, "double", value, feature="probability", value=label))
        if positive is not None:
            risk = syntax.fresh("risk")
            fields.append(_output_field(risk, "double", formula.answered(syntax.value(names[positive]))))
            for label, expression in verdicts(self._model, formula, syntax, risk).items():
                fields.append(_output_field(syntax.fresh(label), "string", expression))
        if self._model.predictor.scorecard:
            fields.append(_output_field(syntax.fresh("score"), "integer", syntax.value(formula.points)))
        return fields

    def _answering(self, tag: str, outputs: list[str], body: list[str]) -> str:
        schema, late = self._schema(True, list(self._syntax.trees)), self._syntax.late
        derived = [block("LocalTransformations", *late)] if late else []
        return block(tag, schema, block("Output", *outputs), *derived, *body, functionName=self._function)

    def _chain(self, answering: str) -> str:
        models, schema = [], self._schema(False)
        for name, nodes in self._syntax.trees.items():
            output = _output_field(name, "double", None, feature="predictedValue", isFinalResult=False)
            parts = schema, element("Output", output), nodes
            models.append(block("TreeModel", *parts, functionName="regression"))
        segments = (
            block("Segment", element("True"), model, id=at)
            for at, model in enumerate([*models, answering], 1)
        )
        chain = block("Segmentation", *segments, multipleModelMethod="modelChain")
        return block("MiningModel", self._schema(True), chain, functionName=self._function)


def _output_field(name: Name, kind: str, expression: str | None, **own: Label) -> str:
    """Write an output that `expression` computes, or else one that the attributes in `own` describe."""
    if expression is None:
        return element("OutputField", name=name.text, **typed(kind), **own)
    return element("OutputField", expression, name=name.text, **typed(kind), feature="transformedValue")
