use pulp::{Arch, Scalar};
use sovr_index::products::Multiplier;

use crate::onnx::{Graph, Tensor};
use crate::reference::{self, Network, WORDS, dot};
use crate::{Encoder, LoadError, MAX_TOKENS, Processor, floats};

const WORD_TABLE: &str = "embeddings.word_embeddings.weight";

fn encoder(network: &Network) -> Encoder {
    Encoder::load(network.onnx(|_| ())).unwrap()
}

/// Every width of register and every multiplier that this machine has.
fn processors() -> Vec<Processor> {
    let mut all = Vec::from_iter(
        Multiplier::available()
            .into_iter()
            .map(|it| Processor { arch: Arch::new(), multiplier: it }),
    );
    all.push(Processor { arch: Arch::Scalar, ..Processor::default() });
    #[cfg(target_arch = "x86_64")]
    all.extend(
        pulp::x86::V3::try_new().map(|it| Processor { arch: Arch::V3(it), ..Processor::default() }),
    );
    all
}

fn texts(lengths: &[usize]) -> Vec<Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(2);
    let text = |length: &usize| (0..*length).map(|_| random.u32(..WORDS as u32)).collect();
    lengths.iter().map(text).collect()
}

fn tensor<'a>(graph: &'a mut Graph, name: &str) -> &'a mut Tensor {
    graph.tensors.iter_mut().find(|tensor| tensor.name == name).unwrap()
}

#[test]
fn vectors_agree_with_plain_arithmetic_on_every_instruction_set() {
    let network = Network::random(1);
    let mut encoder = encoder(&network);
    for text in texts(&[0, 1, 6, 14, 15, 37, 65, MAX_TOKENS]) {
        let expected = network.embed(&text);
        for (number, processor) in processors().into_iter().enumerate() {
            encoder.processor = processor;
            let cosine = dot(&encoder.embed(&[&text])[0], &expected);
            assert!((cosine - 1.0).abs() < 5e-4, "{cosine} for {} on set {number}", text.len());
        }
    }
}

#[test]
fn a_vector_does_not_depend_on_the_batch() {
    let mut encoder = encoder(&Network::random(3));
    let texts = texts(&[3, 0, 17, 60, 9, MAX_TOKENS, 1, 126, 62, 62, 5]);
    let texts = Vec::from_iter(texts.iter().map(Vec::as_slice));
    for processor in processors() {
        encoder.processor = processor;
        let alone = Vec::from_iter(texts.iter().flat_map(|text| encoder.embed(&[text])));
        assert_eq!(encoder.embed(&texts), alone);
        assert_eq!(encoder.embed(&texts[6..]), alone[6..]);
    }
    assert!(encoder.embed(&[]).is_empty());
}

#[test]
fn a_long_text_is_cut_and_an_id_outside_the_vocabulary_is_unknown() {
    let (encoder, long) = (encoder(&Network::random(4)), &texts(&[600])[0]);
    assert_eq!(encoder.embed(&[long]), encoder.embed(&[&long[..MAX_TOKENS]]));
    assert_eq!(encoder.embed(&[&[WORDS as u32, u32::MAX]]), encoder.embed(&[&[100, 100]]));
}

#[test]
fn the_approximations_are_close() {
    for x in (-3000..3000).map(|step| step as f32 / 100.0) {
        assert!((floats::gelu(Scalar, x) - reference::gelu(x)).abs() < 2e-4, "{x}");
        assert!((floats::exp2(Scalar, -x.abs()) / (-x.abs()).exp2() - 1.0).abs() < 1e-5, "{x}");
    }
    assert!((0.0..1e-15).contains(&floats::exp2(Scalar, -1e9)));
}

#[test]
fn malformed_weights_are_refused_by_name() {
    let network = Network::random(5);
    let refusal = |change: &dyn Fn(&mut Graph)| Encoder::load(network.onnx(change)).err().unwrap();
    let bias = "encoder.layer.1.output.dense.bias";
    assert_eq!(
        refusal(&|graph| graph.tensors.retain(|tensor| tensor.name != bias)).to_string(),
        "The model has no encoder.layer.1.output.dense.bias."
    );
    assert_eq!(
        refusal(&|graph| graph.nodes.clear()),
        LoadError::Missing("/encoder/layer.0/attention/self/query/MatMul".into())
    );
    assert_eq!(
        refusal(&|graph| tensor(graph, bias).data = f32::NAN.to_le_bytes().repeat(128).into()),
        LoadError::NotFinite(bias.into())
    );
    let changes: [fn(&mut Tensor); 6] = [
        |words| words.data_type = 10,
        |words| words.dims.reverse(),
        |words| words.dims.clear(),
        |words| words.dims[0] = u64::MAX,
        |words| words.data.truncate(1001),
        |words| (words.dims[0], words.data) = (102, words.data.slice(..102 * 128 * 4)),
    ];
    for change in changes {
        let refusal = refusal(&|graph| change(tensor(graph, WORD_TABLE)));
        assert_eq!(refusal, LoadError::Misshapen(WORD_TABLE.into()));
    }
    for bytes in [&b""[..], b"<html>", &network.onnx(|_| ())[..5000]] {
        assert_eq!(Encoder::load(bytes.to_vec()).err(), Some(LoadError::NotOnnx));
    }
}

#[test]
fn a_damaged_file_is_refused_or_runs() {
    let (whole, mut random) = (Network::random(6).onnx(|_| ()), fastrand::Rng::with_seed(7));
    for round in 0..200 {
        // The nodes and the first tensor's description are at the start.
        let (mut onnx, end) = (whole.clone(), if round % 4 == 0 { whole.len() } else { 1200 });
        onnx[random.usize(..end)] = random.u8(..);
        if let Ok(encoder) = Encoder::load(onnx) {
            assert_eq!(encoder.embed(&[&[1, 2, 3]]).len(), 1);
        }
    }
}
