# The built-in name table: what each engine calls a logical metric.
#
# Raw names are listed newest first, and only the first one on a pod's page is
# read. Counters are spelled as on the page; histograms without _bucket, _sum
# or _count.
version: 1

engines:
  vllm: {}
  # Some pages have `sglang_` for `sglang:`, so each name is listed twice.
  sglang:
    # These ranks work on the same requests. Those of `dp_rank` do not, and add up.
    copies: [tp_rank, pp_rank, moe_ep_rank]
    # Priority scheduling reports each queue whole and again by priority. A
    # counter or a histogram has each request under one priority alone.
    gaugeTotals: {priority: ""}
    bornOnFirstUse:
      kinds: [counter, histogram]
      prefixes: ["sglang:", sglang_]
      used: ["sglang:num_requests_total", sglang_num_requests_total]
  # `trtllm_` names come from trtllm-serve, `nv_` names from Triton's backend.
  trtllm:
    aliases: [tensorrt-llm, tensorrtllm, trt-llm, trtllm-serve, triton-tensorrt-llm]
    # Until its first request, a page has only the series that describe its configuration.
    bornOnFirstUse:
      kinds: [gauge, counter, histogram]
      prefixes: [trtllm_]
      used: [trtllm_request_success_total]
  # xLLM's latencies and lengths have no buckets, so it is in no histogram row.
  xllm: {}
  tgi:
    aliases: [text-generation-inference]
    bornOnFirstUse:
      kinds: [gauge, counter, histogram]
      prefixes: [tgi_]
      used: [tgi_request_success]
  tei:
    aliases: [text-embeddings-inference]
    bornOnFirstUse:
      kinds: [gauge, counter, histogram]
      prefixes: [te_]
      used: [te_request_success]
  llamacpp:
    aliases: [llama.cpp, llama-cpp]
  # Its gauges are refreshed only every 10 s.
  lmdeploy: {}
  # vLLM under Ray Serve. Ray repeats each counter as a gauge without _total.
  ray:
    aliases: [ray-serve, rayserve]
  # Most of its names are the logical names themselves, and so need no label.
  nim:
    aliases: [nvidia-nim]

  # Gateways. Besides a counter, `used` has the gauges that rise while a request
  # is held, so that a name which this version lacks does not read as idle.
  dynamo:
    aliases: [dynamo-frontend]
    bornOnFirstUse:
      kinds: [gauge, counter]
      prefixes: [dynamo_frontend_]
      used: [dynamo_frontend_requests_total, dynamo_frontend_inflight_requests]
  epp:
    aliases: [endpoint-picker]
    bornOnFirstUse:
      kinds: [gauge, counter]
      prefixes: [llm_d_epp_, inference_extension_, inference_objective_]
      used:
        - llm_d_epp_request_total
        - llm_d_epp_request_error_total
        - llm_d_epp_flow_control_queue_size
        - inference_objective_request_total
        - inference_objective_request_error_total
        - inference_extension_flow_control_queue_size
  activator: {}
  # `vllm:` alone would take an engine's page for the router's.
  production-stack:
    aliases: [vllm-router]
    bornOnFirstUse:
      kinds: [counter]
      prefixes: ["vllm:num_incoming_requests", router_cpu_usage_percent]
      used: ["vllm:current_qps"]

metrics:
  # Queues

  num_requests_waiting:
    kind: gauge
    unit: requests
    engines:
      vllm: ["vllm:num_requests_waiting"]
      # With prefill and decode apart, requests wait in four more queues. The
      # first was called prealloc before it was called bootstrap.
      sglang:
        - name: "sglang:num_queue_reqs"
          plus:
            - "sglang:num_prefill_bootstrap_queue_reqs"
            - "sglang:num_prefill_prealloc_queue_reqs"
            - "sglang:num_prefill_inflight_queue_reqs"
            - "sglang:num_decode_prealloc_queue_reqs"
            - "sglang:num_decode_transfer_queue_reqs"
        - name: "sglang_num_queue_reqs"
          plus:
            - "sglang_num_prefill_bootstrap_queue_reqs"
            - "sglang_num_prefill_prealloc_queue_reqs"
            - "sglang_num_prefill_inflight_queue_reqs"
            - "sglang_num_decode_prealloc_queue_reqs"
            - "sglang_num_decode_transfer_queue_reqs"
      trtllm:
        - trtllm_num_requests_waiting
        - {name: nv_trt_llm_request_metrics, matchLabels: {request_type: waiting}}
      xllm: [num_waiting_requests]
      tgi: [tgi_queue_size]
      tei: [te_queue_size]
      llamacpp: ["llamacpp:requests_deferred"]
      # Past the engine's slots, requests wait in the API server.
      lmdeploy:
        - {name: "lmdeploy:num_requests_waiting", plus: ["lmdeploy:num_api_requests_waiting"]}
      ray: [ray_vllm_num_requests_waiting]
      nim: [num_requests_waiting]

  num_requests_running:
    kind: gauge
    unit: requests
    engines:
      vllm: ["vllm:num_requests_running"]
      sglang: ["sglang:num_running_reqs", sglang_num_running_reqs]
      trtllm:
        - trtllm_num_requests_running
        - {name: nv_trt_llm_request_metrics, matchLabels: {request_type: scheduled}}
      xllm: [num_running_requests]
      tgi: [tgi_batch_current_size]
      llamacpp: ["llamacpp:requests_processing"]
      lmdeploy: ["lmdeploy:num_requests_running"]
      ray: [ray_vllm_num_requests_running]
      nim: [num_requests_running]

  # SGLang does not swap; AIBrix reads its retracted requests under this name.
  num_requests_swapped:
    kind: gauge
    unit: requests
    engines:
      vllm: ["vllm:num_requests_swapped"]
      sglang: ["sglang:num_retracted_reqs", sglang_num_retracted_reqs]

  num_prefill_prealloc_queue_reqs:
    kind: gauge
    unit: requests
    engines:
      sglang:
        - "sglang:num_prefill_bootstrap_queue_reqs"
        - sglang_num_prefill_bootstrap_queue_reqs
        - "sglang:num_prefill_prealloc_queue_reqs"
        - sglang_num_prefill_prealloc_queue_reqs

  num_decode_prealloc_queue_reqs:
    kind: gauge
    unit: requests
    engines:
      sglang: ["sglang:num_decode_prealloc_queue_reqs", sglang_num_decode_prealloc_queue_reqs]

  # Utilisation

  # Despite `perc`, every one of these runs from 0 to 1.
  kv_cache_usage_perc:
    aliases: [gpu_cache_usage_perc]
    kind: gauge
    unit: ratio
    combine: avg
    engines:
      vllm: ["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"]
      sglang: ["sglang:token_usage", sglang_token_usage]
      trtllm:
        - trtllm_kv_cache_utilization
        - {name: nv_trt_llm_kv_cache_block_metrics, matchLabels: {kv_cache_block_type: fraction}}
      # The second is AIBrix's spelling, kept for pods set up to match it.
      xllm: [kv_cache_utilization_perc, kv_cache_utilization]
      lmdeploy: ["lmdeploy:gpu_cache_usage_perc"]
      ray: [ray_vllm_kv_cache_usage_perc, ray_vllm_gpu_cache_usage_perc]
      nim: [gpu_cache_usage_perc]

  cpu_cache_usage_perc:
    kind: gauge
    unit: ratio
    combine: avg
    engines:
      vllm: ["vllm:cpu_cache_usage_perc"]

  # AIBrix's name for an xLLM gauge, kept for pods set up to match it.
  engine_utilization:
    kind: gauge
    unit: ratio
    combine: avg
    engines:
      xllm: [engine_utilization]

  # One series per state, so a sum over all says nothing. This is the share of
  # the pod's engines that are awake.
  engine_sleep_state:
    kind: gauge
    unit: ratio
    combine: avg
    engines:
      vllm:
        - {name: "vllm:engine_sleep_state", matchLabels: {sleep_state: awake}}

  # Work done

  request_success_total:
    kind: counter
    unit: requests
    engines:
      vllm: ["vllm:request_success_total"]
      sglang: ["sglang:num_requests_total", sglang_num_requests_total]
      # Triton's nv_inference_request_success counts a request once per model
      # of an ensemble, so it is left out.
      trtllm: [trtllm_request_success_total]
      xllm: [server_request_total_ok]
      tgi: [tgi_request_success]
      tei: [te_request_success]
      lmdeploy: ["lmdeploy:request_success_total"]
      ray: [ray_vllm_request_success_total]

  # Turned away at a capped queue. They are in no latency histogram.
  requests_refused_total:
    kind: counter
    unit: requests
    engines:
      vllm: ["vllm:admission_rejections_total"]

  num_preemptions_total:
    kind: counter
    unit: preemptions
    engines:
      vllm: ["vllm:num_preemptions_total"]
      sglang: ["sglang:num_retracted_requests_total", sglang_num_retracted_requests_total]
      ray: [ray_vllm_num_preemptions_total]

  prompt_tokens_total:
    kind: counter
    unit: tokens
    engines:
      vllm: ["vllm:prompt_tokens_total"]
      sglang: ["sglang:prompt_tokens_total", sglang_prompt_tokens_total]
      trtllm: [trtllm_prompt_tokens_total]
      xllm: [num_processing_tokens_total_prompt]
      llamacpp: ["llamacpp:prompt_tokens_total"]
      lmdeploy: ["lmdeploy:prompt_tokens_total"]
      ray: [ray_vllm_prompt_tokens_total]
      nim: [prompt_tokens_total]

  # The part of those that came from a cache, and so was not computed.
  prompt_tokens_cached_total:
    kind: counter
    unit: tokens
    engines:
      vllm: ["vllm:prompt_tokens_cached_total", "vllm:prefix_cache_hits_total"]
      sglang: ["sglang:cached_tokens_total", sglang_cached_tokens_total]
      trtllm: [trtllm_prompt_cached_tokens_total]
      lmdeploy: ["lmdeploy:cached_tokens_total"]
      ray: [ray_vllm_prompt_tokens_cached_total, ray_vllm_prefix_cache_hits_total]

  generation_tokens_total:
    kind: counter
    unit: tokens
    engines:
      vllm: ["vllm:generation_tokens_total"]
      # The first two move as tokens are made, and the others only when a request ends.
      sglang:
        - {name: "sglang:realtime_tokens_total", matchLabels: {mode: decode}}
        - {name: sglang_realtime_tokens_total, matchLabels: {mode: decode}}
        - "sglang:generation_tokens_total"
        - sglang_generation_tokens_total
      trtllm: [trtllm_generation_tokens_total]
      xllm: [num_processing_tokens_total_generated]
      llamacpp: ["llamacpp:tokens_predicted_total"]
      lmdeploy: ["lmdeploy:generation_tokens_total"]
      ray: [ray_vllm_generation_tokens_total]
      nim: [generation_tokens_total]

  # llama.cpp counts a reply's tokens when it ends, and its steps as it goes.
  decode_steps_total:
    kind: counter
    unit: steps
    engines:
      llamacpp: ["llamacpp:n_decode_total"]

  # llama.cpp has no histograms: its mean times are these two over the token counters.
  prompt_seconds_total:
    kind: counter
    unit: seconds
    engines:
      llamacpp: ["llamacpp:prompt_seconds_total"]

  generation_seconds_total:
    kind: counter
    unit: seconds
    engines:
      llamacpp: ["llamacpp:tokens_predicted_seconds_total"]

  # Throughput
  #
  # Where an engine has no such gauge, the rate of its token counter stands in.
  # llama.cpp's *_tokens_seconds gauges divide by busy time: a speed, not a load.

  avg_prompt_throughput_toks_per_s:
    kind: gauge
    unit: tokens/s
    engines:
      vllm:
        - "vllm:avg_prompt_throughput_toks_per_s"
        - {name: "vllm:prompt_tokens_total", kind: counter}
      sglang:
        - {name: "sglang:prompt_tokens_total", kind: counter}
        - {name: sglang_prompt_tokens_total, kind: counter}
      trtllm:
        - {name: trtllm_prompt_tokens_total, kind: counter}
      xllm:
        - {name: num_processing_tokens_total_prompt, kind: counter}
      llamacpp:
        - {name: "llamacpp:prompt_tokens_total", kind: counter}
      lmdeploy:
        - {name: "lmdeploy:prompt_tokens_total", kind: counter}
      ray:
        - {name: ray_vllm_prompt_tokens_total, kind: counter}
      nim:
        - {name: prompt_tokens_total, kind: counter}

  avg_generation_throughput_toks_per_s:
    kind: gauge
    unit: tokens/s
    engines:
      vllm:
        - "vllm:avg_generation_throughput_toks_per_s"
        - {name: "vllm:generation_tokens_total", kind: counter}
      sglang: ["sglang:gen_throughput", sglang_gen_throughput]
      trtllm:
        - {name: trtllm_generation_tokens_total, kind: counter}
      xllm:
        - {name: num_processing_tokens_total_generated, kind: counter}
      llamacpp:
        - {name: "llamacpp:tokens_predicted_total", kind: counter}
      lmdeploy:
        - {name: "lmdeploy:generation_tokens_total", kind: counter}
      ray:
        - {name: ray_vllm_generation_tokens_total, kind: counter}
      nim:
        - {name: generation_tokens_total, kind: counter}

  # Latency

  time_to_first_token_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:time_to_first_token_seconds"]
      sglang: ["sglang:time_to_first_token_seconds", sglang_time_to_first_token_seconds]
      trtllm: [trtllm_time_to_first_token_seconds]
      lmdeploy: ["lmdeploy:time_to_first_token_seconds"]
      ray: [ray_vllm_time_to_first_token_seconds]
      nim: [time_to_first_token_seconds]

  # vLLM and SGLang observe every token; TensorRT-LLM and TGI one mean per
  # request, which gives a shorter tail.
  time_per_output_token_seconds:
    aliases: [inter_token_latency_seconds]
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"]
      sglang:
        - "sglang:inter_token_latency_seconds"
        - sglang_inter_token_latency_seconds
        - "sglang:time_per_output_token_seconds"
        - sglang_time_per_output_token_seconds
      trtllm: [trtllm_time_per_output_token_seconds]
      tgi: [tgi_request_mean_time_per_token_duration]
      lmdeploy: ["lmdeploy:time_per_output_token_seconds"]
      ray: [ray_vllm_inter_token_latency_seconds, ray_vllm_time_per_output_token_seconds]
      nim: [time_per_output_token_seconds]

  # One mean per request.
  request_time_per_output_token_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:request_time_per_output_token_seconds"]
      trtllm: [trtllm_time_per_output_token_seconds]
      tgi: [tgi_request_mean_time_per_token_duration]
      ray: [ray_vllm_request_time_per_output_token_seconds]

  # What an objective on the time per output token is held against: one mean
  # per request where the engine has that, and else each token's own time.
  output_token_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm:
        - "vllm:request_time_per_output_token_seconds"
        - "vllm:inter_token_latency_seconds"
        - "vllm:time_per_output_token_seconds"
      sglang: ["sglang:inter_token_latency_seconds", sglang_inter_token_latency_seconds]
      trtllm: [trtllm_time_per_output_token_seconds]
      lmdeploy: ["lmdeploy:time_per_output_token_seconds"]
      ray:
        - ray_vllm_request_time_per_output_token_seconds
        - ray_vllm_inter_token_latency_seconds
        - ray_vllm_time_per_output_token_seconds
      nim: [time_per_output_token_seconds]

  e2e_request_latency_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:e2e_request_latency_seconds"]
      sglang: ["sglang:e2e_request_latency_seconds", sglang_e2e_request_latency_seconds]
      trtllm: [trtllm_e2e_request_latency_seconds]
      tgi: [tgi_request_duration]
      tei: [te_request_duration]
      lmdeploy: ["lmdeploy:e2e_request_latency_seconds"]
      ray: [ray_vllm_e2e_request_latency_seconds]
      nim: [e2e_request_latency_seconds]

  request_queue_time_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:request_queue_time_seconds"]
      sglang: ["sglang:queue_time_seconds", sglang_queue_time_seconds]
      trtllm: [trtllm_request_queue_time_seconds]
      tgi: [tgi_request_queue_duration]
      tei: [te_request_queue_duration]
      lmdeploy: ["lmdeploy:request_queue_time_seconds"]
      ray: [ray_vllm_request_queue_time_seconds]

  request_inference_time_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:request_inference_time_seconds"]
      trtllm: [trtllm_request_inference_time_seconds]
      tgi: [tgi_request_inference_duration]
      tei: [te_request_inference_duration]
      lmdeploy: ["lmdeploy:request_inference_time_seconds"]
      ray: [ray_vllm_request_inference_time_seconds]

  request_prefill_time_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:request_prefill_time_seconds"]
      trtllm: [trtllm_request_prefill_time_seconds]
      lmdeploy: ["lmdeploy:request_prefill_time_seconds"]
      ray: [ray_vllm_request_prefill_time_seconds]

  request_decode_time_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:request_decode_time_seconds"]
      trtllm: [trtllm_request_decode_time_seconds]
      lmdeploy: ["lmdeploy:request_decode_time_seconds"]
      ray: [ray_vllm_request_decode_time_seconds]

  # Mixes all stages unless the source's matchLabels picks a `stage`.
  per_stage_req_latency_seconds:
    kind: histogram
    unit: seconds
    engines:
      sglang: ["sglang:per_stage_req_latency_seconds", sglang_per_stage_req_latency_seconds]

  # Sizes

  request_prompt_tokens:
    kind: histogram
    unit: tokens
    engines:
      vllm: ["vllm:request_prompt_tokens"]
      sglang: ["sglang:prompt_tokens_histogram", sglang_prompt_tokens_histogram]
      trtllm: [nv_llm_input_token_len]
      tgi: [tgi_request_input_length]
      tei: [te_request_input_length]
      lmdeploy: ["lmdeploy:request_prompt_tokens"]
      ray: [ray_vllm_request_prompt_tokens]
      nim: [request_prompt_tokens]

  request_generation_tokens:
    kind: histogram
    unit: tokens
    engines:
      vllm: ["vllm:request_generation_tokens"]
      sglang: ["sglang:generation_tokens_histogram", sglang_generation_tokens_histogram]
      trtllm: [nv_llm_output_token_len]
      tgi: [tgi_request_generated_tokens]
      lmdeploy: ["lmdeploy:request_generation_tokens"]
      ray: [ray_vllm_request_generation_tokens]

  request_max_num_generation_tokens:
    kind: histogram
    unit: tokens
    engines:
      vllm: ["vllm:request_max_num_generation_tokens"]

  # Tokens per engine step: a histogram, despite its suffix. LMDeploy's of this
  # name counts each request of a step apart, so it is left out.
  iteration_tokens_total:
    kind: histogram
    unit: tokens
    engines:
      vllm: ["vllm:iteration_tokens_total"]
      ray: [ray_vllm_iteration_tokens_total]

  # Prefix cache

  kv_cache_hit_rate:
    kind: gauge
    unit: ratio
    combine: avg
    engines:
      sglang: ["sglang:cache_hit_rate", sglang_cache_hit_rate]
      trtllm: [trtllm_kv_cache_hit_rate]

  # The earliest versions with the `gpu_` names count blocks, not tokens.
  prefix_cache_queries_total:
    kind: counter
    unit: tokens
    engines:
      vllm: ["vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"]
      ray: [ray_vllm_prefix_cache_queries_total]

  prefix_cache_hits_total:
    kind: counter
    unit: tokens
    engines:
      vllm: ["vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"]
      sglang: ["sglang:cached_tokens_total", sglang_cached_tokens_total]
      trtllm: [trtllm_prompt_cached_tokens_total]
      lmdeploy: ["lmdeploy:cached_tokens_total"]
      ray: [ray_vllm_prefix_cache_hits_total]

  external_prefix_cache_queries_total:
    kind: counter
    unit: tokens
    engines:
      vllm: ["vllm:external_prefix_cache_queries_total"]

  external_prefix_cache_hits_total:
    kind: counter
    unit: tokens
    engines:
      vllm: ["vllm:external_prefix_cache_hits_total"]

  # KV cache transfers over NIXL

  nixl_xfer_time_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:nixl_xfer_time_seconds"]

  nixl_post_time_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: ["vllm:nixl_post_time_seconds"]

  nixl_bytes_transferred:
    kind: histogram
    unit: bytes
    engines:
      vllm: ["vllm:nixl_bytes_transferred"]

  nixl_num_descriptors:
    kind: histogram
    unit: descriptors
    engines:
      vllm: ["vllm:nixl_num_descriptors"]

  # vLLM declares these two without _total; its Prometheus client adds it.
  nixl_num_failed_transfers_total:
    kind: counter
    unit: transfers
    engines:
      vllm: ["vllm:nixl_num_failed_transfers_total"]

  nixl_num_failed_notifications_total:
    kind: counter
    unit: notifications
    engines:
      vllm: ["vllm:nixl_num_failed_notifications_total"]

  # HTTP
  #
  # vLLM's come from its web framework, hence no `vllm:` prefix.

  http_requests_total:
    kind: counter
    unit: requests
    engines:
      vllm: [http_requests_total]
      sglang: ["sglang:http_requests_total", sglang_http_requests_total]

  http_request_duration_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: [http_request_duration_seconds]

  http_request_duration_highr_seconds:
    kind: histogram
    unit: seconds
    engines:
      vllm: [http_request_duration_highr_seconds]

  # Gateways
  #
  # These are a whole fleet's. They have rows of their own so that a strategy
  # which tries every engine's names never takes them for one pod's.

  gateway_requests_waiting:
    kind: gauge
    unit: requests
    engines:
      activator: [inferscale_activator_held_requests]
      # Until the first token, so those in prefill count too.
      dynamo: [dynamo_frontend_queued_requests]
      epp: [llm_d_epp_flow_control_queue_size, inference_extension_flow_control_queue_size]

  gateway_requests_in_flight:
    kind: gauge
    unit: requests
    engines:
      activator: [inferscale_activator_requests]
      dynamo: [dynamo_frontend_active_requests, dynamo_frontend_inflight_requests]
      epp: [llm_d_epp_request_running, inference_objective_running_requests]

  gateway_requests_total:
    kind: counter
    unit: requests
    engines:
      activator: [inferscale_activator_arrivals_total]
      dynamo: [dynamo_frontend_requests_started_total]
      epp: [llm_d_epp_request_total, inference_objective_request_total]
      production-stack: ["vllm:num_incoming_requests_total"]
