#![no_main]

use sovr_scrub::{RouteKind, Scrubber};

const SECRET: &str = "sk-live_9f/Q+x7Zr2Kp41mW";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The first byte is the size of the pieces. The rest comes before and after the secret.
    let Some((size, rest)) = input.split_first() else { return };
    let said = [rest, b"<", SECRET.as_bytes(), b">", rest].concat();
    for route in [None, Some(RouteKind::Other)] {
        let scrubber = Scrubber::new([SECRET]).for_route(route);
        let (mut stream, mut shown) = (scrubber.stream(), Vec::new());
        for piece in said.chunks(usize::from(*size) + 1) {
            shown.extend(stream.push(&scrubber, piece).unwrap());
        }
        shown.extend(stream.finish(&scrubber));
        assert!(!shown.windows(SECRET.len()).any(|it| it == SECRET.as_bytes()));
        if route.is_none() && scrubber.whole(rest).unwrap() == rest {
            assert_eq!(shown, [rest, b"<[REDACTED]>", rest].concat());
        }
    }
    // A long text gets the quick look first, which must change nothing.
    let (scrubber, padding) = (Scrubber::new([SECRET]), [b'.'; 4096]);
    let long = scrubber.whole(&[rest, &padding].concat()).unwrap();
    assert_eq!(long, [&scrubber.whole(rest).unwrap()[..], &padding].concat());
});
