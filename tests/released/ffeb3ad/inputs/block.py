"""The layers of a transformer."""

from dlbench import layers

mixing = [layers.LayerNorm(), layers.SelfAttention(2, kv_heads=1)]
widening = [layers.RMSNorm(), layers.Dense(16), layers.GELU(approximate=True), layers.SiLU()]
MODEL = layers.Model(
    (4,),
    [
        *(layers.Embedding(11, 8), layers.PositionEmbedding(), layers.Residual(mixing)),
        *(layers.Residual([*widening, layers.Dense(8)]), layers.Dense(11)),
    ],
    batch_size=2,
    optimizer="adamw",
)
