"""Inspect and probe every cell, choose one on the validation rows, and score that one on the test rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.checks.inspector import inspect
from linlens.evaluation.examples import Examples
from linlens.evaluation.forward_selection import Coordinates
from linlens.evaluation.full_probe import probe_result
from linlens.evaluation.input_sets import Sets
from linlens.evaluation.intervals import Sampling
from linlens.evaluation.rare_classes import is_unbalanced
from linlens.evaluation.runs import Experiment, Outer, run_experiment
from linlens.evaluation.samples import Sample
from linlens.evaluation.sparse_probes import checked_counts, sparse_probes
from linlens.experiments.sweep.cells import CellFit, CellLearner
from linlens.experiments.sweep.features import Extracted, pool_name
from linlens.experiments.sweep.setup import Setup
from linlens.geometry.scores import predicted_codes
from linlens.models.readout import Readout
from linlens.records.concepts import SparseProbe
from linlens.records.finding import MOST_LISTED, Finding
from linlens.records.inspection import Inspection
from linlens.records.probe import ProbeResult
from linlens.records.progress import listening, report_progress
from linlens.records.sweep import Cell, CellTransfer
from linlens.rows import as_rows
from linlens.solve.problem import DEFAULT_TOL

_SYMPTOMS = ("outlier_rows", "rogue_features", "scale_imbalance", "rank_collapse", "direction_collapse")
_ROWS_SHOWING_CHANGE = 256


@dataclass(frozen=True, eq=False)
class Candidate:
    """A cell `varies` unless it gives every input one vector, as layer 0 does at a class token."""

    site: Readout
    fit: CellFit
    cell: Cell
    varies: bool


@dataclass(frozen=True, eq=False)
class Search:
    """Of a control, only the scores matter: its cells are not inspected."""

    setup: Setup
    extracted: Extracted
    is_control: bool = False

    def layers(self, sites_by_layer: Sequence[Sequence[Readout]]) -> list[list[Candidate]]:
        """Each layer's cells. One cell's training rows are in memory at a time."""
        stage = "Probing random weights" if self.is_control else "Probing cells"
        found: list[list[Candidate]] = []
        for done, sites in enumerate(sites_by_layer):
            report_progress(stage, done, len(sites_by_layer))
            with listening(None):
                found.append(self._with_control_task([self._probed(site) for site in sites]))
        report_progress(stage, len(found), len(found))
        return found

    def best_of(self, candidates: Sequence[Candidate]) -> Candidate:
        """By the validation score, and then by the loss."""
        setup, candidates = self.setup, [each for each in candidates if each.varies] or candidates
        leader = max(candidates, key=lambda each: (setup.scorer.sign * each.fit.figure.value, -each.fit.loss))
        # With a rare class every cell may be about as accurate as the constant answer, and the leader one
        # that was lucky in a row. The loss still sees a signal that is too weak to change a prediction.
        if (
            setup.scorer.metric == "accuracy"
            and is_unbalanced(setup.sets.given.target)
            and setup.scorer.side(leader.fit.figure, setup.constant, setup.sampling) <= 0
        ):
            return min(candidates, key=lambda each: each.fit.loss)
        return leader

    def is_tied(self, other: Candidate, best: Candidate) -> bool:
        side = self.setup.scorer.side(best.fit.figure, other.fit.figure, self.setup.sampling)
        return other is not best and side <= 0

    def probe(self, best: Candidate, k: Any = None) -> tuple[Experiment, ProbeResult]:
        """The chosen cell at its chosen C, refitted on the training and validation rows, with controls."""
        setup, features, cell = self.setup, self.features(best.site), best.cell
        within = {"residual": "", "heads": f"head {cell.head} of ", "mlp": "the MLP neurons of "}[cell.site]
        chosen = f"the layer, {'the head, ' * (cell.head is not None)}the pooling and C"
        settings = replace(
            setup.settings,
            Cs=(best.fit.C,),
            tol=DEFAULT_TOL,
            place=f"at {within}layer {cell.layer} ({best.site.layer.name}) with {cell.pool} pooling",
            fixed_how=f"{chosen} were chosen on {len(setup.validation):,} of the training rows",
            C_was_chosen=True,
        )
        samples = setup.sets.holding(list(map(Sample.of, setup.sets, features)))
        outer: Outer = ("split", [(setup.refit.positions, setup.test.positions)])
        experiment = run_experiment(samples.given, samples.test, settings, outer)
        inspection = self._inspect(features.given, features.test)
        k = k if best.varies else None
        result = probe_result(experiment, transfer=samples.transfer, k=k, inspection=inspection)
        return experiment, replace(result, findings=self._explained(best.site, result.findings))

    def sparse(self, leaders: Sequence[Candidate], k: Any) -> list[tuple[SparseProbe, ...]]:
        """Of each layer's best cell. Training rows choose the coordinates, and validation rows score them."""
        found: list[tuple[SparseProbe, ...]] = [()] * len(leaders)
        for done, leader in enumerate(leaders):
            settings = replace(self.setup.settings, Cs=(leader.fit.C,), C_was_chosen=True)
            if (counts := checked_counts(k, leader.cell.features, settings)) and leader.varies:
                X = self.features(leader.site).given
                with listening(None):
                    parts = Sample.of(self.setup.train, X), Sample.of(self.setup.validation, X)
                    found[done] = sparse_probes(run_experiment(*parts, settings), counts)
                report_progress("Choosing coordinates", done + 1, len(leaders))
        return found

    def features(self, site: Readout) -> Sets[Any]:
        return self.extracted.matrices(site, self.setup)

    def _probed(self, site: Readout) -> Candidate:
        features, setup, numeric = self.features(site), self.setup, self.setup.settings.numeric
        X = features.given
        findings = () if self.is_control else self._explained(site, self._inspect(X).findings)
        fit = CellLearner(setup, X).best()
        cell = Cell(
            layer=site.layer.number,
            pool=pool_name(site),
            site=site.layer.site,
            head=site.layer.head,
            features=X.shape[1],
            score=fit.figure.value,
            interval=setup.scorer.estimate(fit.figure, setup.sampling).interval,
            train_score=fit.train_figure,
            accuracy=None if numeric else fit.plain.value,
            train_accuracy=None if numeric else fit.train_plain,
            C=fit.C,
            certificate=fit.model.certificate,
            findings=findings,
            transfer={
                name: self._transfer(site, setup.sets.transfer[name], fit.model.scores(other))
                for name, other in features.transfer.items()
            },
        )
        spaced = as_rows(X[:: max(len(X) // _ROWS_SHOWING_CHANGE, 1)])
        return Candidate(site, fit, cell, varies=len(Coordinates.of(spaced).live) > 0)

    def _with_control_task(self, layer: list[Candidate]) -> list[Candidate]:
        if self.setup.train.types is None or self.is_control:
            return layer
        best = self.best_of(layer)
        selectivity = CellLearner(self.setup, self.features(best.site).given).selectivity(best.fit)
        marked = replace(best, cell=replace(best.cell, selectivity=selectivity))
        return [marked if each is best else each for each in layer]

    def _inspect(self, X: Any, test: Any = None) -> Inspection:
        settings, given = self.setup.settings, self.setup.sets.given
        labels = None if settings.numeric else given.target
        return inspect(X, labels, against=test, row_numbers=given.identity.numbers, seed=settings.seed)

    def _transfer(self, site: Readout, other: Examples, scores: np.ndarray) -> CellTransfer:
        """AUROC needs no threshold, which is the first thing that a shift of the inputs spoils."""
        numeric, where = self.setup.settings.numeric, (site.layer.number, site.layer.site, len(other))
        scorer = replace(self.setup.scorer, metric="r2" if numeric else "auroc")
        figure = scorer.measure(other.values, scores)
        interval = None if figure is None else scorer.estimate(figure, Sampling(other.groups)).interval
        value = None if figure is None else figure.value
        if numeric:
            return CellTransfer(*where, interval, r2=value)
        return CellTransfer(*where, interval, value, float(np.mean(predicted_codes(scores) == other.values)))

    def _explained(self, site: Readout, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        """Put a massive first token in the place of its symptoms: the inspector cannot see the cause."""
        features = self.extracted.features.given
        if (first := features.first_tokens.get(site)) is None:
            return tuple(findings)
        symptoms = [
            found for found in findings if found.code in _SYMPTOMS and first.feature in found.features
        ]
        by_word = features.record.kind == "word"
        rows = first.rows_of(features.matrices[site].values()) if by_word else np.empty(0, int)
        rows = self.setup.sets.given.numbers[rows]
        cause = replace(
            first.finding(site.layer),
            rows=tuple(rows[:MOST_LISTED].tolist()),
            all_rows=rows,
            explains=tuple(code for found in symptoms for code in (found.code, *found.explains)),
            remedies=tuple(remedy for found in symptoms for remedy in found.remedies),
        )
        return (cause, *(found for found in findings if found not in symptoms))
