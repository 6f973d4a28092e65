"""Inspect and probe every cell, choose one on the validation rows, and score that one on the test rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linlens.checks.inspector import inspect
from linlens.evaluation.examples import Examples
from linlens.evaluation.forward_selection import Coordinates
from linlens.evaluation.full_probe import probe_result
from linlens.evaluation.input_sets import Sets
from linlens.evaluation.intervals import Sampling
from linlens.evaluation.learners import Learner
from linlens.evaluation.rare_classes import cut_at, set_aside
from linlens.evaluation.runs import Experiment, Outer, run_experiment, scored
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import without_threshold
from linlens.evaluation.selection import Fit, train
from linlens.evaluation.settings import Settings
from linlens.evaluation.sparse_probes import checked_counts, sparse_probes
from linlens.experiments.sweep.background import few_negatives
from linlens.experiments.sweep.cells import CellFit, CellLearner
from linlens.experiments.sweep.features import ATTENTION, LEARNED, Extracted, stored
from linlens.experiments.sweep.learned_pooling import learn_pooling
from linlens.experiments.sweep.peak import Peak, PeakLearner
from linlens.experiments.sweep.setup import Setup
from linlens.geometry.peaks import PEAK
from linlens.geometry.scores import predicted_codes
from linlens.models.matrices import Matrix
from linlens.models.readout import Readout
from linlens.records.concepts import SparseProbe
from linlens.records.finding import Finding, worst_first
from linlens.records.inspection import Inspection
from linlens.records.probe import ProbeResult, Scheme
from linlens.records.progress import listening, report_progress
from linlens.records.sweep import Cell, CellTransfer
from linlens.rows import as_rows
from linlens.rows.threads import parallel_map
from linlens.solve.problem import DEFAULT_TOL

_SYMPTOMS = ("outlier_rows", "rogue_features", "scale_imbalance", "rank_collapse", "direction_collapse")
_OF_EQUAL_VECTORS = ("duplicate_rows", "conflicting_labels")
_ROWS_SHOWING_CHANGE = 256
_MOST_VALUES_SIDE_BY_SIDE = 2**22  # a larger cell keeps all cores busy by itself


@dataclass(frozen=True, eq=False)
class Candidate:
    """`pooled` gives the vectors of any set from what the forward pass kept of it.

    A cell `varies` unless it gives every input one vector, as layer 0 does at a class token.
    """

    site: Readout
    fit: CellFit
    cell: Cell
    varies: bool
    pooled: Callable[[Matrix], np.ndarray]
    peak: Peak | None = None


@dataclass(frozen=True, eq=False)
class Search:
    """Of a control, only the scores matter: its cells are not inspected."""

    setup: Setup
    extracted: Extracted
    is_control: bool = False
    for_long_inputs: bool = False  # whether the background is far longer than the labelled inputs

    def layers(self, sites_by_layer: Sequence[Sequence[Readout]]) -> list[list[Candidate]]:
        """Each layer's cells. Small ones are probed side by side, and large ones in memory one at a time."""
        stage = "Probing random weights" if self.is_control else "Probing cells"
        found: list[list[Candidate]] = []
        for done, sites in enumerate(sites_by_layer):
            report_progress(stage, done, len(sites_by_layer))
            matrix = self.extracted.matrices(sites[0]).given
            is_small = matrix.bounds[-1] * matrix.width <= _MOST_VALUES_SIDE_BY_SIDE
            is_small &= not any(site.pool in LEARNED for site in sites)
            with listening(None):
                found.append(self._with_control_task(parallel_map(self._probed, sites, only_if=is_small)))
        report_progress(stage, len(found), len(found))
        return found

    def best_of(self, candidates: Sequence[Candidate]) -> Candidate:
        """The lowest validation loss, among the cells that are not clearly behind the best score.

        A score such as accuracy counts rows, so among close cells its leader is the lucky one. The loss is a
        proper score, which sees by how much each row is right or wrong.
        """
        candidates = [each for each in candidates if each.varies] or candidates
        if self.for_long_inputs:  # the validation rows cannot show how far other poolings are diluted there
            candidates = [each for each in candidates if each.peak] or candidates
        leader = max(candidates, key=lambda each: self.setup.scorer.sign * each.fit.figure.value)
        return min(
            (each for each in candidates if self.side(leader, each) <= 0), key=lambda each: each.fit.loss
        )

    def side(self, first: Candidate, second: Candidate) -> int:
        return self.setup.scorer.side(first.fit.figure, second.fit.figure, self.setup.sampling)

    def fitted(self, chosen: Candidate, rows: Examples, settings: Settings) -> tuple[Candidate, Fit]:
        """The cell's probe on these rows, with any threshold."""
        setup, matrix = self.setup, self.extracted.matrices(chosen.site).given
        background, negatives = self.extracted.of_background(chosen.site), None
        if chosen.peak is None:
            own = settings if background is None else without_threshold(settings)
            fit = train(Sample.of(rows, X := chosen.pooled(matrix)), own)
        else:
            if settings.false_positive_rate is not None and background is None:
                # A row's peak depends on the weights, so folds of the pooled rows would not leave it out.
                rows, negatives = map(rows.take, set_aside(rows, settings))
            peak, model = PeakLearner(setup, matrix).refitted(chosen.peak, rows, settings.tol)
            chosen, scaling = replace(chosen, peak=peak, pooled=peak.pooled), model.feature_map
            sample = Sample.of(rows, X := peak.pooled(matrix))
            assert scaling is not None
            learner = Learner.of(scaling.view(sample.rows), sample.target, settings)
            model = replace(model, feature_map=None)
            fit = Fit(sample, scaling, learner, chosen.fit.C, model, None, (), settings.fixed_how)
        if settings.false_positive_rate is None or fit.cut is not None:
            return chosen, fit
        if negatives is not None:
            X = X[negatives.positions]
        elif background is not None:
            X = chosen.pooled(background)[setup.background]
        scores = fit.model.scores(fit.mapped(as_rows(X)))
        cut = replace(cut_at(scores[:, 0], rows.target, settings), on_background=background is not None)
        return chosen, replace(fit, cut=cut)

    def final_settings(self, chosen: Candidate) -> Settings:
        """On few rows, C and the scaling are chosen anew as `probe` would: that is cheap, and they matter."""
        setup, cell = self.setup, chosen.cell
        within = {"residual": "", "heads": f"head {cell.head} of ", "mlp": "the MLP neurons of "}[cell.site]
        what = f"the layer, {'the head, ' * (cell.head is not None)}the pooling and "
        what += "C" if chosen.peak is None else "the window"
        how = f"on {len(setup.validation):,} of the training rows"
        how = f"by {len(setup.folds)}-fold cross-validation" if setup.is_folded else how
        how += ", where the peaks' slope and intercept were also fitted" * (chosen.peak is not None)
        settings = replace(
            setup.settings,
            tol=DEFAULT_TOL,
            place=f"at {within}layer {cell.layer} ({chosen.site.layer.name}) with {cell.pool} pooling",
            fixed_how=f"{what} were chosen {how}",
            C_was_chosen=True,
        )
        return replace(settings, scale="auto") if setup.is_folded else replace(settings, Cs=(chosen.fit.C,))

    def probe(self, best: Candidate, k: Any) -> tuple[Candidate, Candidate, Experiment, ProbeResult]:
        """The chosen cell as it was tested and as it is kept, and its result with controls."""
        setup, settings = self.setup, self.final_settings(best)
        tested, fit = self.fitted(best, setup.training, settings)
        kept, shipped = tested, None
        if setup.sets.test is None:
            kept, shipped = self.fitted(best, setup.sets.given, fit.repeating(settings))
        features = self.features(tested)
        samples = setup.sets.holding(list(map(Sample.of, setup.sets, features)))
        run = scored(fit, setup.test_sample(features))
        scheme: Scheme = "split" if samples.test is None else "test_set"
        experiment = Experiment(scheme, samples.given, [run], fit, settings, setup.focus, shipped)
        inspection = self._inspect(features.given, None if best.peak else features.test)
        k = k if best.varies else None
        result = probe_result(experiment, transfer=samples.transfer, k=k, inspection=inspection)
        findings = worst_first([*result.findings, *few_negatives(result.threshold)])
        return tested, kept, experiment, replace(result, findings=self._explained(best.site, findings))

    def sparse(self, leaders: Sequence[Candidate], k: Any) -> list[tuple[SparseProbe, ...]]:
        """Of each layer's best cell. Training rows choose the coordinates, and validation rows score them."""
        found: list[tuple[SparseProbe, ...]] = [()] * len(leaders)
        outer: Outer = ("nested" if self.setup.is_folded else "split", self.setup.folds)
        for done, leader in enumerate(leaders):
            settings = replace(without_threshold(self.setup.settings), Cs=(leader.fit.C,), C_was_chosen=True)
            if (counts := checked_counts(k, leader.cell.features, settings)) and leader.varies:
                with listening(None):
                    sample = Sample.of(self.setup.training, self.features(leader).given)
                    found[done] = sparse_probes(run_experiment(sample, None, settings, outer), counts)
                report_progress("Choosing coordinates", done + 1, len(leaders))
        return found

    def features(self, candidate: Candidate) -> Sets[np.ndarray]:
        return self.extracted.matrices(candidate.site).map(candidate.pooled)

    def _probed(self, site: Readout) -> Candidate:
        setup, matrices, numeric = self.setup, self.extracted.matrices(site), self.setup.settings.numeric
        pooled: Callable[[Matrix], np.ndarray] = Matrix.values
        peak, fit = None, None
        if site.pool == ATTENTION:
            rows = setup.training.take(setup.cell_rows)
            pooled = learn_pooling(matrices.given, rows, setup.settings.generator("attention"))
        elif site.pool == PEAK:
            peak, fit = PeakLearner(setup, matrices.given).best()
            pooled = peak.pooled
        X = pooled(matrices.given)
        fit = fit or CellLearner(setup, X).best()
        cell = Cell(
            layer=site.layer.number,
            pool=site.pool,
            site=site.layer.site,
            head=site.layer.head,
            window=None if peak is None else peak.window,
            features=X.shape[1],
            score=fit.figure.value,
            interval=setup.scorer.estimate(fit.figure, setup.sampling).interval,
            loss=fit.loss,
            train_score=fit.train_figure,
            accuracy=None if numeric else fit.plain.value,
            train_accuracy=None if numeric else fit.train_plain,
            C=fit.C,
            certificate=fit.model.certificate,
            findings=() if self.is_control else self._explained(site, self._inspect(X).findings),
            transfer={
                name: self._transfer(site, setup.sets.transfer[name], fit.model.scores(pooled(other)))
                for name, other in matrices.transfer.items()
            },
        )
        spaced = as_rows(X[:: max(len(X) // _ROWS_SHOWING_CHANGE, 1)])
        return Candidate(site, fit, cell, len(Coordinates.of(spaced).live) > 0, pooled, peak)

    def _with_control_task(self, layer: list[Candidate]) -> list[Candidate]:
        if self.setup.training.types is None or self.is_control:
            return layer
        best = self.best_of(layer)
        selectivity = CellLearner(self.setup, self.features(best).given).selectivity(best.fit)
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
        if site.pool == PEAK:  # different inputs often peak in one state, such as that of a shared opening
            findings = [found for found in findings if found.code not in _OF_EQUAL_VECTORS]
        if (first := features.first_tokens.get(stored(site))) is None:
            return tuple(findings)
        symptoms = [
            found for found in findings if found.code in _SYMPTOMS and first.feature in found.features
        ]
        by_word = features.record.kind == "word"
        rows = first.rows_of(features.matrices[site].values()) if by_word else np.empty(0, int)
        cause = replace(
            first.finding(site.layer).naming(self.setup.sets.given.numbers[rows]),
            explains=tuple(code for found in symptoms for code in (found.code, *found.explains)),
            remedies=tuple(remedy for found in symptoms for remedy in found.remedies),
        )
        return (cause, *(found for found in findings if found not in symptoms))
