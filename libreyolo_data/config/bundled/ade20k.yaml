# ADE20K scene parsing (Zhou et al., MIT CSAIL), 1 GB. The photos are for research use.
path: ADEChallengeData2016
train: images/training
val: images/validation
task: semantic
masks_dir: annotations
ignore_index: 255
reduce_zero_label: true  # 0 is unlabelled, and value n is class n - 1
nc: 150
names: [wall, building, sky, floor, tree, ceiling, road, bed, windowpane, grass, cabinet, sidewalk, person,
  earth, door, table, mountain, plant, curtain, chair, car, water, painting, sofa, shelf, house,
  sea, mirror, rug, field, armchair, seat, fence, desk, rock, wardrobe, lamp, bathtub, railing,
  cushion, base, box, column, signboard, chest of drawers, counter, sand, sink, skyscraper,
  fireplace, refrigerator, grandstand, path, stairs, runway, case, pool table, pillow, screen door,
  stairway, river, bridge, bookcase, blind, coffee table, toilet, flower, book, hill, bench,
  countertop, stove, palm, kitchen island, computer, swivel chair, boat, bar, arcade machine, hovel,
  bus, towel, light, truck, tower, chandelier, awning, streetlight, booth, television receiver,
  airplane, dirt track, apparel, pole, land, bannister, escalator, ottoman, bottle, buffet, poster,
  stage, van, ship, fountain, conveyer belt, canopy, washer, plaything, swimming pool, stool,
  barrel, basket, waterfall, tent, bag, minibike, cradle, oven, ball, food, step, tank, trade name,
  microwave, pot, animal, bicycle, lake, dishwasher, screen, blanket, sculpture, hood, sconce, vase,
  traffic light, tray, ashcan, fan, pier, crt screen, plate, monitor, bulletin board, shower,
  radiator, glass, clock, flag]
download: https://data.csail.mit.edu/places/ADEchallenge/ADEChallengeData2016.zip
