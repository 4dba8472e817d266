# What scripts/bench-texts runs, and the corpora that it trains on.
name: ortrain-bench-texts
channels: [conda-forge]
dependencies:
  - python=3.12
  - nltk_data
  - pip
  - pip:
      - torch==2.16.0
      - torchvision
      - transformers==5.17.*
      - onnx==1.21.*
      - onnxruntime==1.24.*
      - peft==0.22.0
      - trl==1.21.0
      - nltk==3.8.1
