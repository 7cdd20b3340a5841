# Eight images of your own in targets/val, and their bicubic reductions to a quarter in inputs/val.
path: sr8
train: inputs/val
val: inputs/val
task: restore
input_dir: inputs
target_dir: targets
nc: 1
names: [image]
scale: 4
degradation: super-resolution
dataset: SR8-synthetic-bicubic
