# A model's name is its class, unless `class` says otherwise. `full` has the settings in which its
# published configuration differs from the class's defaults, and `tiny` any that the builder's own
# shrinking leaves out. `length` is the number of tokens in a sequence.
every:
  description: One of upstream's Hugging Face language models
  builder: ../models/_families/upstream_transformers.py
  requires: [transformers]
  accuracy_bsize: 1
  adjustments:
    # Where our default for a precision is wider than upstream's one tolerance, ours holds.
    - {when: {test: eval, precision: float32}, tolerance: 1.0e-3}
    - {when: {test: train}, tolerance: 1.0e-2}

models:
  AlbertForMaskedLM: {batch_size: 4, params: {length: 512}}
  AllenaiLongformerBase:
    batch_size: 4
    params:
      class: LongformerForMaskedLM
      length: 1024
      full:
        {vocab_size: 50265, max_position_embeddings: 4098, type_vocab_size: 1, layer_norm_eps: 1.0e-5}
      tiny: {attention_window: 8}
    skip: [{backend: aot_inductor, reason: upstream leaves it out for its control flow}]
  BartForCausalLM: {batch_size: 4, params: {length: 1024}}
  BertForMaskedLM:
    batch_size: 16
    params: {length: 512}
    adjustments: [{noisy_small_tensors: true}]
  BlenderbotForCausalLM:
    batch_size: 4
    params: {length: 128}
    skip: [{test: accuracy, reason: upstream finds it too large to check}]
  BlenderbotForConditionalGeneration:
    batch_size: 16
    params: {length: 128}
    skip: &left_out
      - {test: eval, reason: upstream leaves it out; --only runs it}
      - {test: train, reason: upstream leaves it out; --only runs it}
  DebertaV2ForMaskedLM: {batch_size: 2, params: {length: 512}, skip: *left_out}
  DistilBertForMaskedLM: {batch_size: 128, params: {length: 128}}
  DistillGPT2: {batch_size: 16, params: {class: GPT2LMHeadModel, length: 512, full: {n_layer: 6}}}
  ElectraForCausalLM: {batch_size: 32, params: {length: 512}}
  GPT2ForSequenceClassification:
    batch_size: 4
    params: {length: 1024, full: {pad_token_id: 0}}
    adjustments:
      - {noisy_small_tensors: true}
      - {when: {test: eval, precision: float32}, tolerance: 4.0e-3}
      - {when: {test: eval, precision: float16}, tolerance: 4.0e-3}
      - {when: {test: eval, precision: amp, device: cuda}, tolerance: 4.0e-3}
      - {when: {test: eval, precision: float32, device: cpu}, tolerance: 5.0e-3}
  GPTJForCausalLM: {batch_size: 1, params: {length: 128}, skip: *left_out}
  GPTJForQuestionAnswering: {batch_size: 1, params: {length: 128}, skip: *left_out}
  GPTNeoForCausalLM:
    batch_size: 32
    params: {length: 128, tiny: &neo {num_layers: 2, attention_types: [[[global, local], 1]]}}
    skip: *left_out
  GPTNeoForSequenceClassification:
    batch_size: 32
    params: {length: 128, full: {pad_token_id: 0}, tiny: *neo}
    skip: *left_out
  GoogleFnet:
    batch_size: 16
    params: {class: FNetForMaskedLM, length: 512}
    # Its Fourier transform has no 16-bit kernel.
    adjustments: [{precision: float32}]
  LayoutLMForMaskedLM: {batch_size: 16, params: {length: 512, tiny: {max_2d_position_embeddings: 8}}}
  M2M100ForConditionalGeneration:
    batch_size: 16
    params: {length: 128}
    # In train() it drops whole layers at random.
    adjustments: [{when: {test: accuracy}, eval_mode: true}]
  MBartForCausalLM: {batch_size: 4, params: {length: 1024}}
  MT5ForConditionalGeneration:
    batch_size: 16
    params: {length: 128}
    adjustments: [{when: {test: train}, tolerance: 2.0e-2}]
  MegatronBertForCausalLM: {batch_size: 4, params: {length: 512}}
  MobileBertForMaskedLM:
    batch_size: 128
    params: {length: 128, tiny: {intra_bottleneck_size: 16, num_feedforward_networks: 2}}
  OPTForCausalLM: {batch_size: 2, params: {length: 2048}}
  PLBartForCausalLM: {batch_size: 8, params: {length: 1024}}
  PegasusForCausalLM: {batch_size: 32, params: {length: 128}}
  Reformer:
    batch_size: 16
    params:
      class: ReformerForMaskedLM
      length: 4096
      tiny:
        attn_layers: [local, lsh]
        axial_pos_shape: [4, 4]
        axial_pos_embds_dim: [16, 16]
        attention_head_size: 16
        feed_forward_size: 64
        local_attn_chunk_length: 4
        lsh_attn_chunk_length: 4
        max_position_embeddings: 16
    not_implemented: [{test: train, kind: accuracy, reason: it seeds its own dropout at random}]
    adjustments: [{when: {dynamic: batch}, dynamic: false}]
    skip: *left_out
  RobertaForCausalLM: {batch_size: 16, params: {length: 512, full: {pad_token_id: 0}}}
  T5ForConditionalGeneration: {batch_size: 4, params: {length: 1024}}
  T5Small:
    batch_size: 4
    params: {class: T5ForConditionalGeneration, length: 1024, full: {decoder_start_token_id: 0}}
  TrOCRForCausalLM: {batch_size: 32, params: {length: 256}}
  XGLMForCausalLM: {batch_size: 8, params: {length: 128}}
  XLNetLMHeadModel: {batch_size: 8, params: {length: 512}}
  YituTechConvBert:
    batch_size: 16
    params: {class: ConvBertForMaskedLM, length: 512, full: {pad_token_id: 0}}
