//! Ways in which a network might deliver the same bytes.

/// Piece sizes: all at once, byte by byte, and one that depends on the input.
fn piece_sizes(bytes: &[u8]) -> [usize; 3] {
    [usize::MAX, 1, 2 + bytes.iter().map(|byte| usize::from(*byte)).sum::<usize>() % 97]
}

/// What `read` makes of `bytes`, which must be the same for each piece size.
pub fn however_cut<T: PartialEq + std::fmt::Debug>(
    bytes: &[u8],
    read: impl Fn(std::slice::Chunks<'_, u8>) -> T,
) -> T {
    let [whole, bytewise, cut] = piece_sizes(bytes).map(|size| read(bytes.chunks(size)));
    assert_eq!((&bytewise, &cut), (&whole, &whole));
    whole
}
