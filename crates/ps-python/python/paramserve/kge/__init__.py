"""Trains knowledge-graph embeddings and asks them, with the same code as the `paramserve` command.

```python
model = paramserve.kge.train("facts.csv", target="treats", out="model")
pandas.DataFrame(model.predict(head="Aspirin", relation="treats"))
```

Wherever a function takes a table, it takes a path, a list of rows, a dict of columns or a data
frame. pandas is not needed.
"""

from ._inputs import Table
from ._model import Columns, GraphWarning, Model, load
from ._training import train

__all__ = ["Columns", "GraphWarning", "Model", "Table", "load", "train"]
