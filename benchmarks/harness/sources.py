"""The features that workloads are drawn from. No model of the fresh family may be used to tune the solver."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """One pass of a model over a data set, which gives a feature file for each layer."""

    model: str
    data: str
    layers: tuple[int, ...]
    pool: str
    rows: int
    classes: int

    def file(self, layer):
        return f"{self.model.split('/')[1]}_{self.data}_{self.pool}{layer}"


FAMILIES = {
    "tuning": (
        Source("sentence-transformers/all-MiniLM-L6-v2", "banking77", (3, 6), "mean", 10_000, 77),
        Source("sentence-transformers/all-MiniLM-L6-v2", "sst2", (2, 6), "max", 6_000, 2),
        Source("distilbert/distilgpt2", "ewt", (1, 3), "last", 30_000, 17),
        Source("distilbert/distilbert-base-uncased", "trec", (2, 5), "first", 5_400, 6),
        Source("google-t5/t5-small", "clinc150", (2, 5), "mean", 9_000, 150),
        Source("HuggingFaceTB/SmolLM2-135M-Instruct", "ewt", (3, 7), "last", 30_000, 17),
        Source("google-bert/bert-base-cased", "trec", (2, 4), "max", 5_400, 6),
        Source(
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "mr", (2, 4), "mean", 10_000, 2
        ),
    ),
    "fresh": (
        Source("FacebookAI/roberta-base", "clinc150", (2, 4), "mean", 9_000, 150),
        Source("google/flan-t5-small", "ewt", (3, 7), "last", 30_000, 17),
        Source("sentence-transformers/all-mpnet-base-v2", "trec", (2, 4), "max", 5_400, 6),
        Source("intfloat/e5-small-v2", "mr", (2, 4), "mean", 10_000, 2),
    ),
}
