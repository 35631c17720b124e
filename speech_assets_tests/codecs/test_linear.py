import torch
from hypothesis import given
from hypothesis import strategies as st

from speech_assets.codecs.linear import Linear


@given(st.sampled_from([(), (3,)]), st.integers(1, 20), st.sampled_from([2, 30, 1100]), st.integers(1, 70))
def test_it_is_torchs_linear_layer_and_a_row_ignores_the_others(stack, n_rows, n_in, n_out):
    torch.manual_seed(n_rows)
    weight, bias = torch.randn(*stack, n_out, n_in) / n_in**0.5, torch.randn(n_out)
    rows, total = torch.randn(*stack, n_rows, n_in), torch.randn(*stack, n_rows, n_out)
    layer, expected = Linear(weight, bias, "cpu", "float32"), rows @ weight.mT + bias
    torch.testing.assert_close(layer(rows), expected)
    torch.testing.assert_close(layer.add_to(total.clone(), rows), total + expected)
    assert torch.equal(layer(rows[..., -1:, :]), layer(rows)[..., -1:, :])

    rounded = rows.bfloat16().float() @ weight.bfloat16().float().mT + bias
    torch.testing.assert_close(Linear(weight, bias, "cpu", "bfloat16")(rows), rounded)


def test_the_path_for_gpus_gives_the_same():
    """`cpu:0` is the CPU under a name that takes the other devices' path."""
    weight, bias, rows = torch.randn(3, 5, 8), torch.randn(5), torch.randn(3, 4, 8)
    for part in (slice(None), 0):
        ours, torchs = (Linear(weight[part], bias, device, "float32") for device in ("cpu", "cpu:0"))
        torch.testing.assert_close(torchs(rows[part]), ours(rows[part]))
