"""Fine-tunes the last block of DistilGPT2 on sites that keep their texts to themselves.

python federated_gpt2.py [FILE ...]      # a site for each text file, or two with generated text

It needs `transformers`, and downloads 350 MB once. Each site is a process here. On real hosts, run
`site` on each with the server's address.
"""

import argparse
import random
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import paramserve
import paramserve.torch

LOCAL_STEPS, BATCH, TOKENS = 4, 4, 24


def reports(seed: int) -> str:
    """Made-up notes in one style, about things that differ by site."""
    chance, parts = random.Random(seed), ["pump", "valve", "boiler", "fan", "filter", "belt"]
    own = chance.sample(parts, 3)
    return " ".join(
        f"Unit {chance.randrange(9)} reports: {chance.choice(own)} checked, no fault."
        for _ in range(300)
    )


def site(address: str, name: str, text: str, model_name: str) -> None:
    """Trains on nine tenths of `text`, and reports the loss on the rest."""
    torch.set_num_threads(1)
    tokens = AutoTokenizer.from_pretrained(model_name)(
        text, return_tensors="pt", verbose=False
    ).input_ids[0]
    pieces = tokens.unfold(0, TOKENS, TOKENS)
    held_out, training = pieces[::10][:8], pieces[torch.arange(len(pieces)) % 10 > 0]
    model: Any = AutoModelForCausalLM.from_pretrained(model_name).requires_grad_(False)
    local = torch.optim.AdamW(model.transformer.h[-1].requires_grad_().parameters(), lr=1e-3)

    def loss_on_held_out() -> float:
        with torch.no_grad():
            return float(model.eval()(held_out, labels=held_out).loss)

    with paramserve.connect(address, name, timeout=600) as client:
        rounds = paramserve.torch.Rounds(model, client, compression="int8")
        before = loss_on_held_out()
        for _ in rounds:
            for _ in range(LOCAL_STEPS):
                batch = training[torch.randint(len(training), (BATCH,))]
                local.zero_grad()
                model.train()(batch, labels=batch).loss.backward()
                local.step()
            rounds.sync(weight=len(training))
    print(f"{name}: held-out loss {before:.2f} before, {loss_on_held_out():.2f} after", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    texts = [file.read_text(encoding="utf-8") for file in arguments.files] or [
        reports(1),
        reports(2),
    ]

    with (
        paramserve.Server(
            "127.0.0.1:0", consistency="rounds", workers=len(texts), rounds=arguments.rounds
        ) as server,
        ProcessPoolExecutor(len(texts), get_context("spawn")) as pool,
    ):
        assert server.address is not None
        for done in [
            pool.submit(site, server.address, f"site-{number}", text, arguments.model)
            for number, text in enumerate(texts)
        ]:
            done.result()


if __name__ == "__main__":
    main()
