"""Write the digits as DIR/train/digits.npz, to upload, and DIR/held-out.npz, which training never sees.

The images are E. Alpaydin and C. Kaynak's Optical Recognition of Handwritten Digits (UCI, CC BY 4.0), as scikit-learn
ships them.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

folder = Path(sys.argv[1])
images, labels = load_digits(return_X_y=True)
split = train_test_split(images / 16, labels, test_size=0.2, random_state=0, stratify=labels)
train_images, held_images, train_labels, held_labels = split
(folder / "train").mkdir(parents=True, exist_ok=True)
np.savez(folder / "train" / "digits.npz", images=train_images, labels=train_labels)
np.savez(folder / "held-out.npz", images=held_images, labels=held_labels)
print(f"{len(train_labels)} digits to train on, {len(held_labels)} held out")
