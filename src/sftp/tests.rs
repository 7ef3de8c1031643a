//! The wire format survives a round trip, any cut of the stream, and any damage.

use bytes::Bytes;

use super::*;

fn requests() -> Vec<Request> {
    let (a, b) = (|| Bytes::from_static(b"a\xff"), || Bytes::from_static(b"/b"));
    let attributes = Attributes { size: Some(1 << 40), owner: None, mode: Some(0o644), times: Some((1, 2)) };
    let mut requests = vec![
        Request::Init,
        Request::Open { path: a(), flags: OpenFlags(26), attributes },
        Request::Read { handle: a(), offset: 1 << 33, length: 7 },
        Request::Write { handle: a(), offset: 3, data: b() },
        Request::FsetStat { handle: a(), attributes: Attributes { owner: Some((5, 6)), ..Attributes::default() } },
        Request::Symlink { target: a(), path: b() },
        Request::HardLink { from: a(), to: b() },
        Request::CopyData { from: a(), from_offset: 1, length: 2, to: b(), to_offset: 3 },
        Request::Unknown { name: "other@example.com".into() },
    ];
    for flag in [true, false] {
        requests.push(Request::Stat { path: a(), follow: flag });
        requests.push(Request::SetStat { path: a(), attributes, follow: flag });
        requests.push(Request::Rename { from: a(), to: b(), replace: flag });
    }
    requests
}

#[test]
fn requests_come_back_however_the_stream_is_cut() {
    let stream: Vec<u8> = requests().iter().flat_map(|request| request.encode(9)).collect();
    for size in 1..40 {
        let (mut packets, mut decoded) = (Packets::default(), Vec::new());
        for piece in stream.chunks(size) {
            packets.push(piece);
            while let Some(packet) = packets.take().unwrap() {
                decoded.push(Request::decode(&packet.with_id(4)).unwrap());
            }
        }
        assert_eq!(decoded, requests());
    }
}

#[test]
fn a_damaged_packet_is_refused_or_means_one_thing() {
    let mut random = fastrand::Rng::with_seed(5);
    for request in requests().iter().cycle().take(20_000) {
        let mut bytes = request.encode(1).to_vec();
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
        bytes.truncate(bytes.len() - random.usize(..3));
        let bytes = Bytes::from(bytes);
        match Request::decode(&bytes) {
            Err(_) | Ok(Request::Unknown { .. }) => {}
            Ok(request) => assert_eq!(Request::decode(&request.encode(1)), Ok(request)),
        }
        if let Ok(reply) = Reply::decode(&bytes) {
            assert_eq!(Reply::decode(&reply.encode(1)), Ok(reply));
        }
    }
}

#[test]
fn a_length_out_of_bounds_is_refused_at_once() {
    for length in [0, 4, MAX_PACKET_BYTES + 1, u32::MAX] {
        let mut packets = Packets::default();
        packets.push(&length.to_be_bytes());
        assert_eq!(packets.take().err(), Some(Malformed::Length(length)));
    }
}

#[test]
fn windows_paths_reach_the_policy_with_their_drive() {
    use crate::shell::Dialect;
    let seen = |path: &str, dialect| {
        policy_path(&absolute(&Bytes::from_static(b"/C:/Users/a"), path.as_bytes(), dialect)).into_owned()
    };
    assert_eq!(seen(r"D:\x\y", Dialect::Cmd), "D:/x/y");
    assert_eq!(seen(r".ssh\key", Dialect::Powershell), "C:/Users/a/.ssh/key");
    assert_eq!(seen(r"/a\b", Dialect::Bash), r"/a\b");
}
