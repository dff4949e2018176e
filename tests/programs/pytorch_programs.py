"""Small programs as PyTorch's users write them. The tests change nothing but the imports.

Each gives a model and a function that makes one training step. They draw with NumPy, so that both
libraries get the same numbers.
"""

import math

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch import optim
from torch.autograd import Variable
from torch.distributions import Categorical
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


def noise(*shape):
    return Variable(torch.FloatTensor(np.random.normal(0, 1, shape)))


def tokens(*shape):
    return torch.from_numpy(np.random.randint(1, 10, shape))


def gan():
    """A DCGAN's layers, with a gradient penalty."""

    def weights_init(m):
        if m.__class__.__name__.find("Conv") != -1:
            nn.init.normal_(m.weight.data, 0.0, 0.2)

    G = nn.Sequential(
        nn.ConvTranspose2d(5, 4, 4, 1, 0, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(True),
        nn.ConvTranspose2d(4, 1, 4, 2, 1),
        nn.Tanh(),
    ).apply(weights_init)
    D = nn.Sequential(
        nn.utils.spectral_norm(nn.Conv2d(1, 4, 4, 2, 1)),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Conv2d(4, 1, 4, bias=False),
    )
    for_g = optim.Adam(G.parameters(), lr=2e-3, betas=(0.5, 0.999))
    for_d = optim.RMSprop(D.parameters(), lr=1e-3)

    def step():
        real, fake = noise(6, 1, 8, 8), G(noise(6, 5, 1, 1))
        alpha = noise(6, 1, 1, 1).sigmoid().expand_as(real)
        mixed = (alpha * real.data + (1 - alpha) * fake.data).requires_grad_(True)
        scores = D(mixed)
        slopes = torch.autograd.grad(scores, mixed, torch.ones_like(scores), create_graph=True)[0]
        penalty = ((slopes.view(slopes.size(0), -1).norm(2, dim=1) - 1) ** 2).mean()
        D.zero_grad()
        (D(fake.detach()).mean() - D(real).mean() + 10 * penalty).backward()
        for_d.step()
        G.zero_grad()
        label = torch.full((6,), 0, dtype=torch.float).fill_(1.0)
        loss = nn.BCELoss()(torch.sigmoid(D(fake)).view(-1), label)
        loss.backward()
        for_g.step()
        return loss.item()

    return nn.ModuleList([G, D]), step


def trained(model, optimizer, loss_of_a_batch):
    def step():
        optimizer.zero_grad(set_to_none=True)
        loss = loss_of_a_batch()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        return loss.item()

    return model, step


def vae():
    model = nn.ModuleDict({"encode": nn.Linear(16, 6), "decode": nn.Linear(3, 16)})

    def loss():
        x = (noise(5, 1, 4, 4) > 0).float().view(-1, 16)
        mu, logvar = model["encode"](x).chunk(2, dim=-1)
        z = noise(*mu.size()).mul(logvar.mul(0.5).exp_()).add_(mu)
        D = torch.distributions
        likelihood = D.Independent(D.Bernoulli(logits=model.decode(z)), 1).log_prob(x)
        prior = D.Normal(torch.zeros_like(mu), 1.0)
        divergence = D.kl.kl_divergence(D.Normal(mu, torch.exp(0.5 * logvar)), prior)
        error = F.binary_cross_entropy(torch.sigmoid(model.decode(z)), x, reduction="sum")
        return error + torch.sum(divergence) - likelihood.mean()

    return trained(model, optim.Adamax(model.parameters()), loss)


class Seq2Seq(nn.Module):
    def __init__(self, size=6):
        super().__init__()
        self.embedding = nn.Embedding(10, size, padding_idx=0)
        self.encoder = nn.GRU(size, size, bidirectional=True)
        self.decoder = nn.LSTM(2 * size, size)
        self.attn, self.out = nn.Linear(2 * size, size), nn.Linear(size, 10)
        self.v = nn.Parameter(torch.FloatTensor(size).uniform_(-0.5, 0.5))

    def forward(self, src, lengths, trg):
        packed = pack_padded_sequence(self.embedding(src), lengths.cpu(), enforce_sorted=False)
        memory, hidden = self.encoder(packed)
        memory, _ = pad_packed_sequence(memory)
        memory = memory[:, :, : self.encoder.hidden_size] + memory[:, :, self.encoder.hidden_size :]
        state = (hidden[-1].unsqueeze(0), hidden.new_zeros(1, *hidden.shape[1:]))
        mask = torch.arange(src.size(0))[None, :] < lengths[:, None]
        outputs, word = torch.zeros(len(trg), trg.shape[1], 10).to(src.device), trg[0, :]
        for t in range(1, len(trg)):
            both = torch.cat((state[0].repeat(len(src), 1, 1), memory), dim=2)
            energy = torch.sum(self.v * self.attn(both).tanh(), dim=2).t()
            weights = F.softmax(energy.masked_fill(mask == 0, -1e10), dim=1).unsqueeze(1)
            context = weights.bmm(memory.transpose(0, 1)).permute(1, 0, 2)
            y, state = self.decoder(torch.cat([self.embedding(word[None]), context], 2), state)
            outputs[t] = self.out(y.squeeze(0))
            word = trg[t] if t % 2 else outputs[t].topk(1)[1].squeeze(-1).detach()
        return outputs


def seq2seq():
    model, criterion = Seq2Seq(), nn.CrossEntropyLoss(ignore_index=1)

    def loss():
        trg = tokens(4, 3)
        outputs = model(tokens(5, 3), torch.LongTensor([3, 5, 2]), trg)
        return criterion(outputs[1:].view(-1, outputs.shape[-1]), trg[1:].view(-1))

    return trained(model, optim.Adadelta(model.parameters()), loss)


class LanguageModel(nn.Module):
    def __init__(self, size=8):
        super().__init__()
        pe, position = torch.zeros(20, size), torch.arange(0, 20, dtype=torch.float).unsqueeze(1)
        div_term = torch.exp(torch.arange(0, size, 2).float() * (-math.log(10000.0) / size))
        pe[:, 0::2], pe[:, 1::2] = torch.sin(position * div_term), torch.cos(position * div_term)
        self.pe = nn.Buffer(pe.unsqueeze(0))
        layer = nn.TransformerEncoderLayer(size, 2, 16, 0, "gelu", batch_first=True)
        self.embed, self.body = nn.Embedding(10, size), nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(size, 10, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, idx):
        mask = nn.Transformer.generate_square_subsequent_mask(idx.size(1))
        return self.head(self.body(self.embed(idx) + self.pe[:, : idx.size(1)], mask, None, True))

    @torch.no_grad()
    def generate(self, idx):
        logits = self(idx)[:, -1, :] / 0.8
        logits[logits < torch.topk(logits, 1)[0][:, [-1]]] = -float("Inf")
        return torch.cat((idx, torch.multinomial(F.softmax(logits, dim=-1), num_samples=1)), dim=1)


def language_model():
    model = LanguageModel()
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]

    def loss():
        text = model.generate(tokens(3, 5))
        return F.cross_entropy(model(text[:, :-1]).transpose(1, 2), text[:, 1:].contiguous())

    return trained(model, optim.AdamW(groups, betas=(0.9, 0.95), eps=1e-4), loss)


def reinforce():
    policy = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2), nn.Softmax(dim=1))

    def loss():
        log_probs, returns, total = [], [], 0
        for state in np.random.randn(5, 4):
            m = Categorical(policy(torch.from_numpy(state).float().unsqueeze(0)))
            assert m.sample().item() in (0, 1)
            log_probs.append(m.log_prob(torch.tensor([int(state[0] > 0)])) + 0.1 * m.entropy())
            returns.insert(0, total := state[1] + 0.99 * total)
        returns = torch.tensor(returns)
        returns = (returns - returns.mean()) / (returns.std() + np.finfo(np.float32).eps.item())
        return torch.cat([-log_prob * R for log_prob, R in zip(log_probs, returns)]).sum()

    return trained(policy, optim.NAdam(policy.parameters()), loss)


class UNet(nn.Module):
    """With a spatial transformer before it."""

    def __init__(self):
        super().__init__()

        def block(a, b):
            return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.GroupNorm(2, b), nn.SiLU(True))

        self.theta = nn.Parameter(torch.eye(2, 3) + 0.13)
        self.first, self.down, self.last = block(1, 4), block(4, 4), block(12, 4)
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)
        self.up = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        self.out = nn.Conv2d(4, 3, kernel_size=1)

    def forward(self, x):
        grid = F.affine_grid(self.theta.expand(len(x), -1, -1), x.size(), align_corners=False)
        skip = self.first(F.grid_sample(x, grid, align_corners=False))
        low, indices = self.pool(skip)
        up = self.up(low := self.down(low))
        dy, dx = skip.size()[2] - up.size()[2], skip.size()[3] - up.size()[3]
        up = F.pad(up, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
        both = torch.cat([skip, up, self.unpool(low, indices, output_size=skip.size())], dim=1)
        return self.out(self.last(both))


def unet():
    model = UNet().to(memory_format=torch.channels_last)

    def loss():
        logits, truth = model(noise(2, 1, 7, 6)), tokens(2, 7, 6) % 3
        a, b = logits.softmax(dim=1), F.one_hot(truth, 3).permute(0, 3, 1, 2).float()
        sizes = a.sum(dim=(-1, -2)) + b.sum(dim=(-1, -2))
        dice = 2 * (a * b).sum(dim=(-1, -2)) / sizes.where(sizes != 0, 1)
        return F.cross_entropy(logits, truth) + 1 - dice.mean()

    return trained(model, optim.SGD(model.parameters(), 0.1, 0.9, nesterov=True), loss)


class ViT(nn.Module):
    def __init__(self, dim=8):
        super().__init__()
        self.proj = nn.Conv2d(3, dim, kernel_size=4, stride=4)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, dim))
        self.pos_embed = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, 5, dim), std=0.2))
        self.norm, self.qkv = nn.LayerNorm(dim, eps=1e-6), nn.Linear(dim, dim * 3, bias=False)
        self.mlp = nn.Sequential(nn.Linear(dim, dim), nn.GELU(), nn.Dropout(0.0))
        self.rates = [x.item() for x in torch.linspace(0, 0.5, 2)]

    def forward(self, x):
        x = self.proj(x).flatten(2).transpose(1, 2)
        x = torch.cat((self.cls_token.expand(x.shape[0], -1, -1), x), dim=1)
        x += self.pos_embed
        B, N, C = x.shape
        q, k, v = (
            self.qkv(self.norm(x)).reshape(B, N, 3, 2, C // 2).permute(2, 0, 3, 1, 4).unbind(0)
        )
        attn = (torch.einsum("b h i d, b h j d -> b h i j", q, k) * 0.5).softmax(dim=-1)
        keep = 1 - self.rates[-1]
        kept = (keep + noise(B, *(1,) * (x.ndim - 1)).sigmoid()).floor_()
        x = x + (attn @ v).transpose(1, 2).reshape(B, N, C).div(keep) * kept
        return self.mlp(x)[:, 0]


def vit():
    model = ViT()

    def loss():
        return F.cross_entropy(model(noise(4, 3, 8, 8)), tokens(4) % 8, label_smoothing=0.1)

    return trained(model, optim.RAdam(model.parameters(), 0.05), loss)


def text_classifier():
    model = nn.ModuleList([nn.EmbeddingBag(10, 4), nn.Linear(4, 2)])

    def loss():
        offsets = torch.tensor([0, 3, 1]).cumsum(dim=0)
        return F.cross_entropy(model[1](model[0](tokens(9), offsets)), tokens(3) % 2)

    return trained(model, optim.Adagrad(model.parameters(), 0.1), loss)
