"""PyKEEN's time for each triple that it trains on or ranks. It is slow, so it gets samples."""

import sys
import time
from pathlib import Path

import torch
from pykeen import evaluation, models, training, triples

from . import emit

FLOATS, NEGATIVES, BATCH, TRAINED, RANKED = 128, 32, 1024, 50_000, 500

torch.set_num_threads(2)
graph = triples.TriplesFactory.from_path(Path(sys.argv[1], "train.txt"))
ids = {"entity_to_id": graph.entity_to_id, "relation_to_id": graph.relation_to_id}
held_out = triples.TriplesFactory.from_path(Path(sys.argv[1], "test.txt"), **ids).mapped_triples
part = graph.clone_and_exchange_triples(graph.mapped_triples[:TRAINED])

for name, floats_in_a_number in {"ComplEx": 2, "DistMult": 1, "TransE": 1, "RotatE": 2}.items():
    model = getattr(models, name)(
        triples_factory=graph,
        embedding_dim=FLOATS // floats_in_a_number,
        loss="softplus",
        random_seed=0,
    )
    trainer = training.SLCWATrainingLoop(
        model=model,
        triples_factory=part,
        optimizer="adagrad",
        optimizer_kwargs={"lr": 0.1},
        negative_sampler_kwargs={"num_negs_per_pos": NEGATIVES},
        automatic_memory_optimization=False,
    )
    start = time.perf_counter()
    trainer.train(part, batch_size=BATCH, use_tqdm=False)
    emit(f"pykeen train/{name}", (time.perf_counter() - start) / TRAINED)

    start = time.perf_counter()
    evaluation.RankBasedEvaluator().evaluate(
        model,
        held_out[:RANKED],
        batch_size=32,
        use_tqdm=False,
        additional_filter_triples=graph.mapped_triples,
    )
    emit(f"pykeen rank/{name}", (time.perf_counter() - start) / RANKED)
