# The first four images of each COCO split that have keypoints. The annotations are a 250 MB download.
# COCO 2017 (Lin et al., https://cocodataset.org): labels CC BY 4.0, photos under their Flickr licences.
path: coco8-pose
train: images/train
val: images/val
nc: 1
names: [person]
kpt_shape: [17, 3]
flip_idx: [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
keypoints: [nose, left_eye, right_eye, left_ear, right_ear, left_shoulder, right_shoulder, left_elbow,
  right_elbow, left_wrist, right_wrist, left_hip, right_hip, left_knee, right_knee, left_ankle,
  right_ankle]
skeleton: [[16, 14], [14, 12], [17, 15], [15, 13], [12, 13], [6, 12], [7, 13], [6, 7], [6, 8], [7, 9], [8, 10],
  [9, 11], [2, 3], [1, 2], [1, 3], [2, 4], [3, 5], [4, 6], [5, 7]]
oks_sigmas: [0.026, 0.025, 0.025, 0.035, 0.035, 0.079, 0.079, 0.072, 0.072, 0.062, 0.062, 0.107, 0.107, 0.087,
  0.087, 0.089, 0.089]
# Used unless LibreYOLO has already built the folders above.
fallback:
  unless: labels/train
  # LibreYOLO would take images in its own folders for a finished download, and train without labels.
  train: images/train2017
  val: images/val2017
  annotations:
    train: annotations/person_keypoints_train2017.json
    val: annotations/person_keypoints_val2017.json
  first_annotated: 4
  image_url:
    train: http://images.cocodataset.org/train2017
    val: http://images.cocodataset.org/val2017
  download:
    - url: http://images.cocodataset.org/annotations/annotations_trainval2017.zip
      provides: annotations/person_keypoints_val2017.json
