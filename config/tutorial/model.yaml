# The model of docs/tutorial.md: a fixed fleet that is larger than its load needs.
apiVersion: v1
kind: Namespace
metadata:
  name: tutorial
---
# The demo cluster runs no containers. Its stand-in pods serve this page, and share `total` requests a second.
apiVersion: v1
kind: ConfigMap
metadata:
  name: chat
  namespace: tutorial
data:
  load: |
    {"total": 22, "page": "vllm:num_requests_running {share}\nvllm:num_requests_waiting 0\nvllm:kv_cache_usage_perc {share}e-1\nvllm:prompt_tokens_total {counter}e3\nvllm:generation_tokens_total {counter}e2\nvllm:time_to_first_token_seconds_bucket{le=\"0.25\"} {counter}\nvllm:time_to_first_token_seconds_bucket{le=\"2.5\"} {counter}\nvllm:time_to_first_token_seconds_bucket{le=\"+Inf\"} {counter}\nvllm:time_to_first_token_seconds_count {counter}\nvllm:time_to_first_token_seconds_sum {counter}e-1\n"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
  namespace: tutorial
spec:
  replicas: 8
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      containers:
        - name: vllm
          image: vllm/vllm-openai
          args: [--model, meta-llama/Llama-3.3-70B-Instruct, --tensor-parallel-size, "2", --max-num-seqs, "8"]
          ports:
            - containerPort: 8000
          resources:
            limits: {nvidia.com/gpu: 2}
