//! HTTPS upstreams, against a real TLS server.

use std::io::{self, BufReader};
use std::net::TcpListener;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::NamedTempFile;
use wattgate_gate::{Gate, GateConfig};

use crate::mock::wire::{Message, Wire, post};
use crate::{CHAT, EVENT, start};

pub struct Identity {
    shown: CertificateDer<'static>,
    key: KeyPair,
    /// What a client must trust to accept it.
    pub trusted: NamedTempFile,
}

/// Marked as an authority, as `openssl req -x509` does.
fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Identity {
    pub fn self_signed(name: &str) -> Self {
        Self::of(&authority(name))
    }

    fn of(params: &CertificateParams) -> Self {
        let (key, trusted) = (KeyPair::generate().unwrap(), NamedTempFile::new().unwrap());
        let certificate = params.self_signed(&key).unwrap();
        std::fs::write(&trusted, certificate.pem()).unwrap();
        Self { shown: certificate.into(), key, trusted }
    }

    fn issued(name: &str) -> Self {
        let (root, key) = (Self::self_signed("root"), KeyPair::generate().unwrap());
        let issuer = Issuer::new(authority("root"), root.key);
        let leaf = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &issuer);
        Self { shown: leaf.unwrap().into(), key, trusted: root.trusted }
    }

    /// Serves two events for each request, and gives the port.
    fn serve(&self) -> u16 {
        let key = PrivateKeyDer::try_from(self.key.serialize_der()).unwrap();
        #[allow(deprecated, reason = "it picks ring, as the gate does")]
        let config = ServerConfig::builder().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![self.shown.clone()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
                let mut wire = Wire(BufReader::new(StreamOwned::new(connection, stream)));
                std::thread::spawn(move || -> io::Result<()> {
                    loop {
                        wire.message()?;
                        wire.begin_stream()?;
                        [EVENT, EVENT, ""].iter().try_for_each(|chunk| wire.send_chunk(chunk))?;
                    }
                });
            }
        });
        port
    }

    fn ask_trusting(&self, trusted: &Self) -> Message {
        let gate = start(&format!("https://localhost:{}", self.serve()), |config| {
            config.upstream_ca = Some(trusted.trusted.path().into());
        });
        post(gate.address(), CHAT, vec![b' '; 100_000]);
        post(gate.address(), CHAT, "{}")
    }
}

#[test]
fn a_trusted_upstream_streams() {
    for identity in [Identity::issued("localhost"), Identity::self_signed("localhost")] {
        assert_eq!(identity.ask_trusting(&identity).text(), EVENT.repeat(2));
    }
}

#[test]
fn an_unknown_misnamed_or_expired_certificate_gives_502() {
    let mut expired = authority("localhost");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let stranger = Identity::self_signed("localhost");
    let unknown = [Identity::issued("localhost"), Identity::self_signed("localhost")];
    let wrong = [Identity::issued("other"), Identity::self_signed("other"), Identity::of(&expired)];
    let replies = unknown.iter().map(|identity| identity.ask_trusting(&stranger));
    for reply in replies.chain(wrong.iter().map(|identity| identity.ask_trusting(identity))) {
        assert!(reply.status() == 502 && reply.text().contains("certificate"), "{}", reply.text());
    }
}

#[test]
fn a_file_without_certificates_is_refused_at_the_start() {
    let empty = NamedTempFile::new().unwrap();
    let mut config = GateConfig::new("https://localhost:1".parse().unwrap());
    config.upstream_ca = Some(empty.path().into());
    assert!(Gate::bind(config).err().unwrap().to_string().contains("BEGIN CERTIFICATE"));
}
