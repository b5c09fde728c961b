"""The graph of a GPT-2, GPT-NeoX or Llama model, written out plainly for one text at a time.

This is the oracle of the circuits' tests. It shares no code with layerclaims, and takes only the
weights, the norms and the MLPs from transformers. Every head computes its own attention from its
own three inputs, and every input is a sum over the senders by name.
"""

import torch


def _rotated(states, base, rotary_width):
    """Apply rotary embeddings to the first columns of states of shape (tokens, head width)."""
    frequencies = base ** -(torch.arange(0, rotary_width, 2) / rotary_width)
    angles = torch.outer(torch.arange(len(states)), frequencies)
    first, second = states[:, :rotary_width].chunk(2, dim=1)
    cos, sin = angles.cos(), angles.sin()
    parts = [first * cos - second * sin, second * cos + first * sin, states[:, rotary_width:]]
    return torch.cat(parts, dim=1)


class PlainGraph:
    def __init__(self, model):
        config = model.config
        self.model, self.kind, self.heads = model, config.model_type, config.num_attention_heads
        self.head_width = config.hidden_size // self.heads
        self.is_parallel = getattr(config, "use_parallel_residual", False)
        body = model.base_model
        self.blocks = body.h if self.kind == "gpt2" else body.layers
        norm_names = {"gpt2": "ln_f", "gpt_neox": "final_layer_norm"}
        self.final_norm = getattr(body, norm_names.get(self.kind, "norm"))

    def _embed(self, ids):
        embeddings = self.model.get_input_embeddings()(torch.tensor(ids))
        if self.kind == "gpt2":
            return embeddings + self.model.transformer.wpe(torch.arange(len(ids)))
        return embeddings

    def _project(self, block, head, letter, stream):
        """Compute one head's query, key or value from its own input."""
        index, tokens = "qkv".index(letter), len(stream)
        if self.kind == "gpt2":
            return block.attn.c_attn(block.ln_1(stream)).view(tokens, 3, self.heads, -1)[
                :, index, head
            ]
        normed = block.input_layernorm(stream)
        if self.kind == "gpt_neox":
            states = block.attention.query_key_value(normed).view(tokens, self.heads, 3, -1)
            states = states[:, head, index]
        else:
            projection = getattr(block.self_attn, f"{letter}_proj")
            by_head = projection(normed).view(tokens, -1, self.head_width)
            states = by_head[:, head * by_head.shape[1] // self.heads]
        if letter == "v":
            return states
        rope = self.model.config.rope_parameters
        rotary_width = int(self.head_width * rope.get("partial_rotary_factor", 1))
        return _rotated(states, rope["rope_theta"], rotary_width)

    def _output_projection(self, block):
        """Return a matrix of shape (heads × head width, width), and the bias or 0."""
        if self.kind == "gpt2":
            return block.attn.c_proj.weight, block.attn.c_proj.bias
        linear = block.attention.dense if self.kind == "gpt_neox" else block.self_attn.o_proj
        return linear.weight.T, 0 if linear.bias is None else linear.bias

    def _head(self, block, head, inputs):
        query, key, value = (self._project(block, head, letter, inputs[letter]) for letter in "qkv")
        scores = query @ key.T / self.head_width**0.5
        is_later = torch.ones_like(scores, dtype=torch.bool).triu(1)
        mixed = scores.masked_fill(is_later, -torch.inf).softmax(dim=1) @ value
        return mixed @ self._output_projection(block)[0].chunk(self.heads)[head]

    def run(self, ids, is_kept=None, ablated=None, at=slice(None), embeddings=None):
        """Return the log-probabilities, and each sender's output and each receiver's input by name.

        `is_kept` tells whether an edge is kept, by its name. Any other edge carries its sender's
        entry of `ablated` at the positions `at`.
        """
        outputs = {"input": self._embed(ids) if embeddings is None else embeddings}
        inputs = {}

        def receive(receiver, senders, biases):
            total = biases
            for sender in senders:
                output = outputs[sender]
                if is_kept is not None and not is_kept(f"{sender}->{receiver}"):
                    output = output.clone()
                    output[at] = ablated[sender][at]
                total = total + output
            inputs[receiver] = total
            return total

        biases = 0
        for number, block in enumerate(self.blocks):
            earlier, earlier_biases = list(outputs), biases
            for head in range(self.heads):
                name = f"a{number}.h{head}"
                head_inputs = {c: receive(f"{name}<{c}>", earlier, biases) for c in "qkv"}
                outputs[name] = self._head(block, head, head_inputs)
            biases = biases + self._output_projection(block)[1]
            if self.is_parallel:
                stream = receive(f"m{number}", earlier, earlier_biases)
            else:
                stream = receive(f"m{number}", list(outputs), biases)
            norm = block.ln_2 if self.kind == "gpt2" else block.post_attention_layernorm
            outputs[f"m{number}"] = block.mlp(norm(stream))
        last_state = self.final_norm(receive("logits", list(outputs), biases))
        return self.model.get_output_embeddings()(last_state).log_softmax(dim=-1), outputs, inputs

    @torch.no_grad()
    def outputs(self, ids):
        return self.run(ids)[1]

    def edges(self):
        """List the name of every edge, by watching which ones a run asks about."""
        names = []
        with torch.no_grad():
            self.run([0], is_kept=lambda name: names.append(name) or True)
        return names

    def scores(self, ids, source_ids, metric, shares_of_text):
        """Score every edge by name, with the mean gradient over runs between source and text."""
        text, source = self.outputs(ids), self.outputs(source_ids)
        gradients = {}
        for share in shares_of_text:
            embeddings = source["input"] + share * (text["input"] - source["input"])
            log_probabilities, _, inputs = self.run(ids, embeddings=embeddings.requires_grad_())
            at_inputs = torch.autograd.grad(metric(log_probabilities), list(inputs.values()))
            for name, gradient in zip(inputs, at_inputs, strict=True):
                gradients[name] = gradients.get(name, 0) + gradient / len(shares_of_text)
        scores = {}
        for edge in self.edges():
            sender, receiver = edge.split("->")
            scores[edge] = float(((source[sender] - text[sender]) * gradients[receiver]).sum())
        return scores
