# The first 5000 images of COCO's validation set, split 4000 to 1000. Do not score its models on COCO val.
# COCO 2017 (Lin et al., https://cocodataset.org): labels CC BY 4.0, photos under their Flickr licences.
path: coco5000
train: images/train
val: images/val
task: detect
nc: 80
names: [person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
  stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra,
  giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite,
  baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork,
  knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
  cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard,
  cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear,
  hair drier, toothbrush]
# Used unless LibreYOLO has already built the folders above.
fallback:
  unless: labels/train
  train: images/val2017
  val: images/val2017
  slice: {train: [0, 4000], val: [4000, 5000]}
  download:
    - url: https://huggingface.co/datasets/LibreYOLO/coco2017/resolve/main/coco2017labels-libreyolo.zip
      provides: labels/val2017
    - url: http://images.cocodataset.org/zips/val2017.zip
      into: images
      provides: images/val2017
