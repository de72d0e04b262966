"""Which optimizer upstream's harness gives each of its models on CUDA."""

# It trains every other model with Adam.
_CHOICES = {
    "MobileBertForMaskedLM": "none",
    **dict.fromkeys(
        (
            *("AlbertForMaskedLM", "BERT_pytorch", "BartForCausalLM", "ElectraForCausalLM"),
            *("LearningToPaint", "M2M100ForConditionalGeneration", "MBartForCausalLM"),
            *("OPTForCausalLM", "PLBartForCausalLM", "PegasusForCausalLM", "TrOCRForCausalLM"),
            *("XGLMForCausalLM", "adv_inception_v3", "alexnet", "dcgan", "demucs", "densenet121"),
            *("dlrm", "fastNLP_Bert", "ghostnet_100", "mobilenet_v2", "phlippe_densenet"),
            *("phlippe_resnet", "pytorch_stargan", "resnet18", "shufflenet_v2_x1_0"),
            *("speech_transformer", "squeezenet1_1", "stable_diffusion_text_encoder"),
            *("tf_efficientnet_b0", "vgg16"),
        ),
        "sgd",
    ),
}


def upstreams_optimizer(model: str) -> str:
    return _CHOICES.get(model, "adam")
