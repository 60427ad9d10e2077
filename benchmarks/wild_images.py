"""Images for the models that everyday photographs do not suit: pages of text, and faces."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from eightfold.runtime import Session

PAGE_SIZE = (384, 512)
PAGES = 48  # for calibration, and as many again for scoring
WORDS = (Path(__file__).parents[1] / "LICENSE").read_text().split()
FACE_SCORE = 0.7
SMALLEST_FACE = 12  # pixels


def pages(seed: int, turned: bool) -> Iterator[Image.Image]:
    """Paragraphs of varied size and contrast, slightly askew, blurred and noisy, as in a scan."""
    random = np.random.default_rng(seed)
    width, height = PAGE_SIZE
    for index in range(PAGES):
        paper, ink = (tuple(random.integers(*span, 3).tolist()) for span in [(190, 256), (0, 90)])
        page = Image.new("RGB", PAGE_SIZE, paper)
        draw, y = ImageDraw.Draw(page), int(random.integers(10, 60))
        while y < height - 40:
            size, margin = int(random.integers(10, 28)), int(random.integers(10, 70))
            font = ImageFont.load_default(size)
            for _ in range(random.integers(1, 7)):
                words = WORDS[random.integers(len(WORDS) - 20) :][:20]
                while words and font.getlength(" ".join(words)) > width - 2 * margin:
                    words.pop()
                draw.text((margin, y), " ".join(words), ink, font)
                y += round(1.5 * size)
            y += int(random.integers(5, 50))
        page = page.rotate(random.normal(0, 2), Image.Resampling.BILINEAR, fillcolor=paper)
        page = page.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.9)))
        noisy = np.asarray(page) + random.normal(0, random.uniform(0, 6), (height, width, 3))
        page = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
        yield page.rotate(90 * (index % 4) * turned, expand=True)


def faces(detector: Path, scenes: Path) -> Iterator[Image.Image]:
    """What the float face detector finds, each also mirrored."""
    session = Session(detector)
    for path in sorted(scenes.iterdir()):
        image = Image.open(path).convert("RGB")
        pixels = (np.asarray(image.resize((320, 240)), np.float32) - 127) / 128
        scores, boxes = session.run({"input": pixels.transpose(2, 0, 1)[None]}).values()
        scores, boxes = scores[0, :, 1], boxes[0] * np.tile(image.size, 2)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        while scores.max() > FACE_SCORE:
            box = boxes[scores.argmax()]
            scores[scores.argmax()] = 0
            scores[((centres >= box[:2]) & (centres <= box[2:])).all(axis=1)] = 0
            if min(box[2:] - box[:2]) >= SMALLEST_FACE:
                face = image.crop(tuple(box.tolist()))
                yield from (face, face.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
