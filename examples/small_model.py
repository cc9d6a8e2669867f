"""A small transformer that predicts the next byte of Python's reference manual."""

from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LENGTH = 64
HEAD_WIDTH = 32


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = self.project(x).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.join(attended.transpose(1, 2).flatten(2))
        return x + self.mix(x)


class Model(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.bytes = nn.Embedding(256, width)
        self.places = nn.Embedding(LENGTH, width)
        for table in (self.bytes, self.places):
            nn.init.normal_(table.weight, std=0.1)
        self.layers = nn.Sequential(*(Layer(width) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 256))

    def forward(self, rows: Tensor) -> Tensor:
        """The mean loss on rows of LENGTH + 1 bytes."""
        logits = self.head(self.layers(self.bytes(rows[:, :-1]) + self.places.weight))
        return F.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def load_text() -> tuple[Tensor, Tensor]:
    """The text to train on, and rows that are held out. Repeated paragraphs count once."""
    paragraphs = list(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))

    def encode(parts: list[str]) -> Tensor:
        return torch.tensor(list("\n\n".join(parts).encode()))

    held_out = encode(paragraphs[::20]).unfold(0, LENGTH + 1, LENGTH)
    del paragraphs[::20]
    return encode(paragraphs), held_out


def draw(text: Tensor, rows: int, generator: torch.Generator) -> Tensor:
    starts = torch.randint(len(text) - LENGTH, (rows, 1), generator=generator)
    return text[starts + torch.arange(LENGTH + 1)]
