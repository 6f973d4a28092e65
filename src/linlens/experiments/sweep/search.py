"""Inspect and probe every cell, choose one on the validation rows, and score that one on the test rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from linlens.checks.inspector import inspect
from linlens.evaluation.experiments import run_experiment
from linlens.evaluation.input_sets import Labelled, Sets
from linlens.evaluation.intervals import Sampling, Statistic
from linlens.evaluation.protocol_findings import ungrouped_test
from linlens.evaluation.rare_classes import is_unbalanced
from linlens.evaluation.samples import Sample
from linlens.evaluation.scorer import constant_scores
from linlens.evaluation.settings import Settings
from linlens.experiments.concepts.sparse_probes import checked_counts, sparse_probes
from linlens.experiments.probe.probe import probe_as_record
from linlens.experiments.sweep.cells import Trials, Validated
from linlens.experiments.sweep.plan import Plan, Representation
from linlens.experiments.sweep.representations import Extracted, pool_name
from linlens.geometry.scores import predicted_codes
from linlens.models.layers import Layer
from linlens.models.readout import PoolingSite
from linlens.records.dataset import Dataset
from linlens.records.experiments.concepts import SparseProbe
from linlens.records.finding import MOST_LISTED, Finding, worst_first
from linlens.records.probe import ProbeResult
from linlens.records.progress import listening, report_progress
from linlens.records.sweep import Cell, CellTransfer

_SYMPTOMS = ("outlier_rows", "rogue_features", "scale_imbalance", "rank_collapse", "direction_collapse")


@dataclass(frozen=True, eq=False)
class Tried:
    site: PoolingSite
    validated: Validated
    cell: Cell


@dataclass(frozen=True, eq=False)
class Search:
    """Of a control, only the scores matter: its cells are not inspected."""

    rows: Sets[Labelled]
    plan: Plan
    extracted: Extracted
    settings: Settings
    is_control: bool = False

    @cached_property
    def constant(self) -> Statistic:
        """The validation score of a model without features."""
        held = self.plan.validation
        return self.plan.scorer.required(held.values, constant_scores(self.plan.train.target, len(held)))

    def best_of(self, tried: Sequence[Tried]) -> Tried:
        """By the validation score, and then by the loss."""
        leader = max(
            tried,
            key=lambda each: (self.plan.scorer.sign * each.validated.figure.value, -each.validated.loss),
        )
        # With a rare class every cell may be about as accurate as the constant answer, and the leader one
        # that was lucky in a row. The loss still sees a signal that is too weak to change a prediction.
        if (
            self.plan.scorer.metric == "accuracy"
            and is_unbalanced(self.plan.given.target)
            and self.plan.scorer.side(
                leader.validated.figure, self.constant, Sampling(self.plan.validation.groups)
            )
            <= 0
        ):
            return min(tried, key=lambda each: each.validated.loss)
        return leader

    def layers(self, sites_by_layer: Sequence[Sequence[PoolingSite]]) -> Iterator[list[Tried]]:
        """Each layer's cells. One cell's training rows are in memory at a time."""
        stage = "Probing random weights" if self.is_control else "Probing cells"
        done, total = 0, sum(map(len, sites_by_layer))
        for sites in sites_by_layer:
            tried: list[Tried] = []
            for site in sites:
                report_progress(stage, done, total)
                with listening(None):
                    tried.append(self._try(site))
                done += 1
            if self.rows.given.words and not self.is_control:
                best = self.best_of(tried)
                with listening(None):
                    trials = Trials(self.plan, self.features(best.site), self.settings)
                    selectivity = trials.selectivity(best.validated, self.settings.generator("control task"))
                tried[tried.index(best)] = replace(best, cell=replace(best.cell, selectivity=selectivity))
            yield tried
        report_progress(stage, total, total)

    def marked(self, tried: Tried, best: Tried) -> Cell:
        is_behind = (
            self.plan.scorer.side(
                best.validated.figure, tried.validated.figure, Sampling(self.plan.validation.groups)
            )
            > 0
        )
        return replace(tried.cell, tied=tried is not best and not is_behind)

    def probe(self, best: Tried, k: Any = None) -> ProbeResult:
        """The chosen cell at its chosen C, refitted on the training and validation rows, with controls."""
        (given, test), features, plan = (self.rows.given, self.rows.test), self.features(best.site), self.plan
        cell, settings = best.cell, self.settings
        within = {"residual": "", "heads": f"head {cell.head} of ", "mlp": "the MLP neurons of "}[cell.site]
        chosen = f"the layer, {'the head, ' * (cell.head is not None)}the pooling and C"
        wording = {
            "place": f"at {within}layer {cell.layer} ({best.site.layer.tap.name}) with {cell.pool} pooling",
            "fixed_how": f"{chosen} were chosen on {len(plan.validation):,} of the training rows",
            "keep_split": True,
            "C_was_chosen": True,
        }
        transfer = {
            name: _dataset(features.transfer[name], sample, self.rows.transfer[name])
            for name, sample in plan.transfer.items()
        }
        result = probe_as_record(
            features.given,
            _labels(plan.given),
            wording,
            test=test and _dataset(features.test, plan.test, test),
            test_size=None if test else settings.test_size,
            transfer=transfer or None,
            groups=given.groups,
            **{
                name: getattr(settings, name)
                for name in ("seed", "loss", "scoring", "class_weight", "positive")
            },
            C=best.validated.C,
            scale="standard",
            as_classes=True,
            types=given.words,
            test_types=None if test is None else test.words,
            texts=given.texts,
            k=k,
        )
        assert np.array_equal(result.predictions.rows, plan.test.numbers), "the test rows have moved"
        # The probe cannot tell the user's groups from those that the sweep made.
        ungrouped = ungrouped_test()
        findings = [found for found in result.findings if found.code != ungrouped.code]
        if test and given.users_groups and not test.users_groups:
            findings = list(worst_first([*findings, ungrouped]))
        return replace(result, findings=self._explained(best.site, findings))

    def sparse(self, leaders: Mapping[Layer, Tried], k: Any) -> Iterator[tuple[SparseProbe, ...]]:
        """Of each layer's best cell. Training rows choose the coordinates, and validation rows score them."""
        plan = self.plan
        for done, leader in enumerate(leaders.values()):
            settings = replace(self.settings, Cs=(leader.validated.C,), C_was_chosen=True)
            if not (counts := checked_counts(k, leader.cell.features, settings)):
                yield ()
                continue
            report_progress("Choosing coordinates", done, len(leaders))
            features = self.features(leader.site)
            with listening(None):
                parts = plan.filled(plan.train, features), plan.filled(plan.validation, features)
                found = sparse_probes(run_experiment(*parts, settings), counts, texts=self.rows.given.texts)
            report_progress("Choosing coordinates", done + 1, len(leaders))
            yield found

    def features(self, site: PoolingSite) -> Representation:
        return self.extracted.representation(site, self.plan, self.settings)

    def _try(self, site: PoolingSite) -> Tried:
        features, plan, numeric = self.features(site), self.plan, self.settings.numeric
        findings: tuple[Finding, ...] = ()
        if not self.is_control:
            labels = None if numeric else plan.given.target
            findings = self._explained(
                site, inspect(features.given, labels, seed=self.settings.seed).findings
            )
        trials = Trials(plan, features, self.settings)
        validated = trials.best()
        model = replace(validated.model, feature_map=trials.feature_map)
        estimate = plan.scorer.estimate(validated.figure, Sampling(plan.validation.groups))
        cell = Cell(
            layer=site.layer.number,
            pool=pool_name(site),
            site=site.layer.site,
            head=site.layer.head,
            features=features.given.shape[1],
            score=estimate.value,
            interval=estimate.interval,
            train_score=validated.train_figure,
            accuracy=None if numeric else validated.plain.value,
            train_accuracy=None if numeric else validated.train_plain,
            C=validated.C,
            certificate=model.certificate,
            findings=findings,
            transfer={
                name: self._transfer(site, plan.transfer[name], model.scores(X))
                for name, X in features.transfer.items()
            },
        )
        return Tried(site, validated, cell)

    def _transfer(self, site: PoolingSite, sample: Sample, scores: np.ndarray) -> CellTransfer:
        """AUROC needs no threshold, which is the first thing that a shift of the inputs spoils."""
        scorer, where = self.plan.scorer, (site.layer.number, site.layer.site, len(sample))
        if self.settings.numeric:
            explained = scorer.estimate(scorer.required(sample.values, scores), Sampling(sample.groups))
            return CellTransfer(*where, explained.interval, r2=explained.value)
        accuracy = float(np.mean(predicted_codes(scores) == sample.values))
        if (area := replace(scorer, metric="auroc").measure(sample.values, scores)) is None:
            return CellTransfer(*where, None, accuracy=accuracy)
        return CellTransfer(*where, Sampling(sample.groups).interval(area), area.value, accuracy)

    def _explained(self, site: PoolingSite, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        """Put a massive first token in the place of its symptoms: the inspector cannot see the cause."""
        first = self.extracted.features.given.first_tokens.get(site)
        if first is None:
            return tuple(findings)
        symptoms = [
            found for found in findings if found.code in _SYMPTOMS and first.feature in found.features
        ]
        vectors = self.extracted.features.given.matrices[site].values()
        rows = first.rows_of(vectors) if self.rows.given.words else np.empty(0, int)
        cause = replace(
            first.finding(site.layer),
            rows=tuple(rows[:MOST_LISTED].tolist()),
            all_rows=rows,
            explains=tuple(code for found in symptoms for code in (found.code, *found.explains)),
            remedies=tuple(remedy for found in symptoms for remedy in found.remedies),
        )
        return (cause, *(found for found in findings if found not in symptoms))


def _labels(sample: Sample) -> Any:
    return sample.values if sample.target.classes is None else sample.target


def _dataset(X: Any, sample: Sample, rows: Labelled) -> Dataset:
    return Dataset(X, _labels(sample), groups=rows.groups, texts=rows.texts)
