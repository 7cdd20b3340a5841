"""The doctor's checks, a file for each subject. Importing a file registers its checks."""

from . import balance, config, copies, files, images, labels, shapes
