//! A small network with random weights, and its forward pass in plain arithmetic.

use std::collections::BTreeMap;

use prost::Message;

use crate::attention::HEAD;
use crate::embeddings::{CLOSING, OPENING};
use crate::onnx::{FLOAT, Graph, Model, Node, Tensor};

pub const WORDS: usize = 150;
const WIDTH: usize = 128;
const INNER: usize = 192;
const LAYERS: usize = 2;

type Rows = Vec<Vec<f32>>;

/// Each tensor's shape and values.
pub struct Network(BTreeMap<String, (Vec<usize>, Vec<f32>)>);

impl Network {
    pub fn random(seed: u64) -> Self {
        let (mut random, mut tensors) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
        let mut add = |name: String, shape: &[usize], middle: f32, spread: f32| {
            let value = |_| middle + spread * (2.0 * random.f32() - 1.0);
            let values = (0..shape.iter().product()).map(value).collect();
            tensors.insert(name, (shape.to_vec(), values));
        };
        for (kind, rows) in [("word", WORDS), ("position", 260), ("token_type", 2)] {
            add(format!("embeddings.{kind}_embeddings.weight"), &[rows, WIDTH], 0.0, 0.1);
        }
        let mut norms = vec!["embeddings".to_owned()];
        for layer in (0..LAYERS).map(|number| format!("encoder.layer.{number}")) {
            for (part, shape) in [
                ("attention.self.query", [WIDTH, WIDTH]),
                ("attention.self.key", [WIDTH, WIDTH]),
                ("attention.self.value", [WIDTH, WIDTH]),
                ("attention.output.dense", [WIDTH, WIDTH]),
                ("intermediate.dense", [WIDTH, INNER]),
                ("output.dense", [INNER, WIDTH]),
            ] {
                add(format!("{layer}.{part}.weight"), &shape, 0.0, 0.18);
                add(format!("{layer}.{part}.bias"), &shape[1..], 0.0, 0.3);
            }
            norms.extend([format!("{layer}.attention.output"), format!("{layer}.output")]);
        }
        for parent in norms {
            add(format!("{parent}.LayerNorm.weight"), &[WIDTH], 1.0, 0.5);
            add(format!("{parent}.LayerNorm.bias"), &[WIDTH], 0.0, 0.2);
        }
        Self(tensors)
    }

    /// As the published export has it, after `change`.
    pub fn onnx(&self, change: impl FnOnce(&mut Graph)) -> Vec<u8> {
        let mut graph = Graph::default();
        for (number, (name, (shape, values))) in self.0.iter().enumerate() {
            let mut name = name.clone();
            if let (Some(rest), 2) = (name.strip_prefix("encoder.layer."), shape.len()) {
                let path = rest.replace('.', "/").replace("weight", "MatMul");
                name = format!("onnx::MatMul_{number}");
                let inputs = vec!["states".into(), name.clone()];
                graph.nodes.push(Node { inputs, name: format!("/encoder/layer.{path}") });
            }
            let dims = shape.iter().map(|length| *length as u64).collect();
            let data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
            graph.tensors.push(Tensor { dims, data_type: FLOAT, name, data });
        }
        change(&mut graph);
        Model { graph: Some(graph) }.encode_to_vec()
    }

    pub fn embed(&self, text: &[u32]) -> Vec<f32> {
        let row = |kind: &str, at: usize| {
            &self.values(&format!("embeddings.{kind}_embeddings"), "weight")[at * WIDTH..][..WIDTH]
        };
        let start = |(place, id): (usize, &u32)| {
            sum(&sum(row("word", *id as usize), row("position", place)), row("token_type", 0))
        };
        let starts = [OPENING].iter().chain(text).chain(&[CLOSING]).enumerate().map(start);
        let mut states = Rows::from_iter(starts.map(|state| self.norm("embeddings", &state)));
        for number in 0..LAYERS {
            states = self.layer(&format!("encoder.layer.{number}"), &states);
        }
        let total = states.iter().fold(vec![0.0; WIDTH], |total, state| sum(&total, state));
        let length = dot(&total, &total).sqrt();
        total.iter().map(|value| value / length).collect()
    }

    fn layer(&self, name: &str, states: &Rows) -> Rows {
        let linear = |part: &str, row: &[f32]| self.linear(&format!("{name}.{part}"), row);
        let [queries, keys, values] = ["query", "key", "value"].map(|part| {
            Rows::from_iter(states.iter().map(|row| linear(&format!("attention.self.{part}"), row)))
        });
        let next = |(state, query): (&Vec<f32>, &Vec<f32>)| {
            let merged = linear("attention.output.dense", &attend(query, &keys, &values));
            let state = self.norm(&format!("{name}.attention.output"), &sum(state, &merged));
            let inner = Vec::from_iter(linear("intermediate.dense", &state).into_iter().map(gelu));
            self.norm(&format!("{name}.output"), &sum(&state, &linear("output.dense", &inner)))
        };
        states.iter().zip(&queries).map(next).collect()
    }

    fn linear(&self, name: &str, row: &[f32]) -> Vec<f32> {
        let mut results = self.values(name, "bias").to_vec();
        for (value, weights) in row.iter().zip(self.values(name, "weight").chunks(results.len())) {
            results.iter_mut().zip(weights).for_each(|(result, weight)| *result += value * weight);
        }
        results
    }

    fn norm(&self, parent: &str, row: &[f32]) -> Vec<f32> {
        let mean = row.iter().sum::<f32>() / WIDTH as f32;
        let spread = (row.iter().map(|it| (it - mean).powi(2)).sum::<f32>() / WIDTH as f32).sqrt();
        let gains = row.iter().zip(self.values(parent, "LayerNorm.weight"));
        let scaled = Vec::from_iter(gains.map(|(value, gain)| (value - mean) / spread * gain));
        sum(&scaled, self.values(parent, "LayerNorm.bias"))
    }

    fn values(&self, parent: &str, name: &str) -> &[f32] {
        &self.0[&format!("{parent}.{name}")].1
    }
}

pub fn dot(first: &[f32], second: &[f32]) -> f32 {
    first.iter().zip(second).map(|(a, b)| a * b).sum()
}

/// From the series of the normal distribution.
pub fn gelu(x: f32) -> f32 {
    let limited = f64::from(x.clamp(-6.0, 6.0));
    let (mut term, mut series) = (limited, 0.0);
    for step in 1..80 {
        series += term;
        term *= limited * limited / f64::from(2 * step + 1);
    }
    x * (0.5 + series * (-limited * limited / 2.0).exp() / std::f64::consts::TAU.sqrt()) as f32
}

fn attend(query: &[f32], keys: &Rows, values: &Rows) -> Vec<f32> {
    let mut mixed = Vec::new();
    for head in (0..WIDTH).step_by(HEAD).map(|first| first..first + HEAD) {
        let score = |key: &Vec<f32>| dot(&query[head.clone()], &key[head.clone()]);
        let weights = Vec::from_iter(keys.iter().map(|key| (score(key) / 32_f32.sqrt()).exp()));
        let total = weights.iter().sum::<f32>();
        let mean = |at: usize| weights.iter().zip(values).map(|(a, b)| a * b[at]).sum::<f32>();
        mixed.extend(head.map(|at| mean(at) / total));
    }
    mixed
}

fn sum(first: &[f32], second: &[f32]) -> Vec<f32> {
    first.iter().zip(second).map(|(a, b)| a + b).collect()
}
