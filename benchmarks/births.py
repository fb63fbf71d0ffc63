"""What each hidden CRF adds to the cascade's candidates, on real divisions.

    python benchmarks/births.py DATA

The `classic` profile's cascade and CRF are fitted anew to frames 100-194 of psc, and scored on 200-250. No part of that
profile has seen those. The outer 25 px, where cells are often unlabelled, are scored too.
"""

import sys
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from cellvigil import Candidate, Mitosis
from cellvigil.analysis.pipeline import Pipeline
from cellvigil.learning.divisions import DivisionLearner
from cellvigil.learning.examples import views
from cellvigil.learning.movies import read_labelled_set
from cellvigil.learning.scoring import points, score
from cellvigil.model import Method, Model, blank_weights, load_model, shipped_model

sys.path.insert(0, str(Path(__file__).parents[1] / "models"))
from recipes import real

if __name__ == "__main__":
    movies = read_labelled_set(Path(sys.argv[1]) / "psc", "silver", [range(100, 195), range(194, 258)])
    taught, test = (real(movie).clips[0] for movie in movies)
    test, shipped = replace(test, complete=range(6, 57)), load_model(shipped_model("classic"))
    learner = DivisionLearner(shipped, [taught])

    def show(name: str, found: list) -> None:
        places = points([(m.frame, m.x, m.y) for m in found])
        inside = ((p[:, 0] >= 6) & (p[:, 0] < 57) for p in (places, test.events))
        print(name, score(places, test.events, test.answers, 16, 3, *inside).figures(), flush=True)

    for kind in ("tl-hcrf", "hcrf", "edcrf"):
        model = learner.fit(
            Model(b"", structs.replace(shipped.weights, births=blank_weights("classic", kind).births)), None
        )
        pipeline = Pipeline(Method(model, 3600, 3 * 3600))
        state = pipeline.start(600)
        messages = [m for seen in views(test.footage) for m in pipeline.advance(state, *seen)] + pipeline.flush(state)
        if kind == "tl-hcrf":
            announced = [
                m for m in messages if isinstance(m, Candidate) and (m.kind, m.status) == ("birth", "announced")
            ]
            for least in (0, 0.3, 0.5):
                show(f"candidates above {least}", [m for m in announced if m.probability >= least])
        show(kind, [m for m in messages if isinstance(m, Mitosis)])
