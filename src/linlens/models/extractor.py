"""A loaded model that makes jobs."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from linlens.models.job import Job
from linlens.models.loaded import LoadedModel
from linlens.models.run_options import Options


class Extractor(ExitStack):
    def __init__(self, model: Any, options: Options) -> None:
        super().__init__()
        self.source = self.enter_context(
            model if isinstance(model, LoadedModel) else LoadedModel(model, options)
        )

    def job(self, inputs: Any, **selection: Any) -> Job:
        return Job(self.source, inputs, **selection)

    def with_random_weights(self, seed: int) -> Extractor:
        return Extractor(self.source.with_random_weights(seed), self.source.options)
