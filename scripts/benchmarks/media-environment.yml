# What scripts/bench-media runs.
name: ortrain-bench-media
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pip:
      - torch==2.16.0
      - torchvision
      - transformers==5.17.*
      - onnx==1.21.*
      - onnxruntime==1.24.*
      - peft==0.22.0
      - scikit-learn
      - segmentation-models-pytorch==0.5.*
      - ultralytics-opencv-headless==8.4.*
      - jiwer
      - soundfile
      - soxr
