# GoPro deblurring (Nah et al.). Put the blurred frames in inputs/<split>, and the sharp ones in targets/<split>.
path: gopro
train: inputs/train
val: inputs/val
test: inputs/test
task: restore
input_dir: inputs
target_dir: targets
nc: 1
names: [image]
degradation: deblur
dataset: GoPro
