# Cityscapes (Cordts et al.). Register at https://www.cityscapes-dataset.com, then put the `leftImg8bit` images in
# images/<split> and the `labelTrainIds` masks, with the same stems, in masks/<split>.
path: cityscapes
train: images/train
val: images/val
task: semantic
masks_dir: masks
ignore_index: 255
nc: 19
names: [road, sidewalk, building, wall, fence, pole, traffic light, traffic sign, vegetation, terrain, sky,
  person, rider, car, truck, bus, train, motorcycle, bicycle]
