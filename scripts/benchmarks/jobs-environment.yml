# What scripts/bench-jobs runs. Stock onnxruntime cannot share an environment with onnxruntime-training.
name: ortrain-bench-jobs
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
      - sentence-transformers[train]==6.3.0
