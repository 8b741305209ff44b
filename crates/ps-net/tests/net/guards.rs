//! What a service refuses, while a good client keeps working.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use ps_coordinator::ParameterServer;
use ps_net::proto::parameter_server_client::ParameterServerClient;
use ps_net::proto::{self, ClientFrame};
use ps_net::{Identity, Remote, ServiceBuilder, ServiceLimits, Token};
use ps_worker::{Client, Error, Sgd, TableSpec, Version};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::{front, listen, weight};

pub(crate) const FULL: &str = "the-full-token-0123";
pub(crate) const READ_ONLY: &str = "the-read-only-token";

pub(crate) fn token(text: &str) -> Token {
    Token::new(text).unwrap()
}

fn plain() -> ServiceBuilder {
    front(ParameterServer::builder()).1
}

/// A self-signed certificate for loopback, and the same with its key.
pub(crate) fn certificate() -> (String, Identity) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    (made.cert.pem(), Identity::from_pem(made.cert.pem(), made.signing_key.serialize_pem()))
}

pub(crate) fn get(address: SocketAddr, path: &str, authorization: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {authorization}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_wrong_token_is_denied_and_a_read_only_one_changes_nothing() {
    let (service, address) =
        listen(plain().token(token(FULL)).read_token(token(READ_ONLY)).http("127.0.0.1:0"));
    let connect = |text| Remote::builder(&address).token(token(text)).connect();
    for refused in
        [Remote::connect(&address), connect("the-full-token-0124"), connect("the-full-token-01234")]
    {
        assert!(matches!(refused, Err(Error::Denied { .. })));
    }
    let guest = Client::builder(connect(READ_ONLY).unwrap()).guest("guest").unwrap();
    let large = TableSpec::dense("large", vec![0.0_f32; 1 << 20], Sgd::default());
    for refused in [
        guest.create(large),
        guest.push("w", vec![1.0_f32], Version::new(0)),
        guest.assign("w", vec![1.0_f32]),
    ] {
        assert_eq!(refused, Err(Error::ReadOnly));
    }
    assert!(matches!(Client::join(connect(READ_ONLY).unwrap(), "a"), Err(Error::ReadOnly)));
    let member = Client::join(connect(FULL).unwrap(), "a \"quoted\"\nname").unwrap();
    member.push("w", vec![2.0_f32], Version::new(0)).unwrap();
    assert_eq!(weight(&guest), -2.0);

    let http = service.http_address().unwrap();
    assert!(
        ["/", "/metrics", "/stats.json"]
            .iter()
            .all(|path| get(http, path, "Bearer wrong").starts_with("HTTP/1.1 401"))
    );
    let metrics = get(http, "/metrics", &format!("Bearer {READ_ONLY}"));
    assert!(
        metrics.contains("\nparamserve_step 1\n")
            && metrics.contains(r#"paramserve_worker_pushes_total{worker="a \"quoted\"\nname"} 1"#),
        "{metrics}"
    );
    // "me:the-read-only-token"
    assert!(get(http, "/", "Basic bWU6dGhlLXJlYWQtb25seS10b2tlbg==").contains("<title>paramserve"));
    assert!(
        !format!("{service:?} {:?} {:?}", plain().token(token(FULL)), connect(FULL)).contains(FULL)
    );
}

#[test]
fn tls_needs_a_trusted_certificate_on_each_side_that_is_asked_for_one() {
    let [(server_pem, server), (client_pem, client), (stranger_pem, stranger)] =
        [(); 3].map(|()| certificate());
    let (_service, address) = listen(plain().tls(server).tls_client_ca(client_pem));
    let trusting = |pem: &str| Remote::builder(&address).tls_ca(pem);
    let untrusted = trusting(&stranger_pem).identity(client.clone()).connect().unwrap_err();
    assert!(untrusted.to_string().contains("certificate"), "{untrusted}");
    for refused in [
        Remote::connect(&address),
        trusting(&server_pem).connect(),
        trusting(&server_pem).identity(stranger).connect(),
    ] {
        assert!(matches!(refused, Err(Error::Unreachable { .. })));
    }
    assert_eq!(
        weight(&Client::reader(trusting(&server_pem).identity(client).connect().unwrap()).unwrap()),
        0.0
    );
}

/// Each of these is refused before any socket is made.
#[test]
fn an_address_beyond_loopback_needs_both_a_token_and_tls() {
    for builder in [plain(), plain().token(token(FULL)), plain().tls(certificate().1)] {
        assert!(
            builder
                .clone()
                .listen("0.0.0.0:0")
                .unwrap_err()
                .to_string()
                .contains("both a token and TLS")
        );
        assert!(
            builder
                .http("[::]:0")
                .listen("127.0.0.1:0")
                .unwrap_err()
                .to_string()
                .contains("both a token and TLS")
        );
    }
    assert!(
        plain().read_token(token(READ_ONLY)).listen("127.0.0.1:0").is_err()
            && Token::new("short").is_err()
    );
}

#[test]
fn garbage_and_broken_or_stalled_uploads_end_only_their_own_connection() {
    let mut limits = ServiceLimits::default();
    (limits.request_bytes, limits.patience) = (1 << 20, Duration::from_secs(1));
    let (_service, address) = listen(plain().limits(limits));
    let good = Client::join(Remote::connect(&address).unwrap(), "a").unwrap();
    assert!(matches!(
        good.push("w", vec![0.0_f32; 1 << 19], Version::new(0)),
        Err(Error::LimitExceeded { .. })
    ));

    for bytes in [&b"\x16\x03\x01 no preface of any protocol that it speaks"[..], b""] {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(bytes).unwrap();
        // This ends only once the service has closed the connection.
        let _ = stream.read_to_end(&mut Vec::new());
    }

    let head = |shape: &[u64], bytes: usize| {
        let (arrays, request) = (
            vec![proto::Array { dtype: 0, shape: shape.into() }],
            Some(proto::call::Request::Stats(proto::Empty {})),
        );
        ClientFrame {
            call: Some(proto::Call { arrays, request, ..proto::Call::default() }),
            data: vec![0; bytes].into(),
            shared: 0,
        }
    };
    let data = |bytes: usize| ClientFrame { data: vec![0; bytes].into(), ..ClientFrame::default() };
    let cases = [
        (vec![head(&[1 << 40], 0)], Code::ResourceExhausted),
        (vec![head(&[0, u64::MAX, u64::MAX], 0)], Code::InvalidArgument),
        (vec![head(&[1], 5)], Code::InvalidArgument),
        (vec![data(1)], Code::InvalidArgument),
        (vec![head(&[1 << 16], 0), data(0)], Code::InvalidArgument),
        (vec![head(&[1 << 16], 0), data(1)], Code::DeadlineExceeded),
        (vec![head(&[1 << 16], 1 << 16)], Code::DeadlineExceeded),
        (vec![head(&[1], 0), ClientFrame { shared: 4, ..data(0) }], Code::InvalidArgument),
        (vec![data(5 << 20)], Code::OutOfRange),
    ];
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for (frames, code) in cases {
        let end = runtime.block_on(async {
            let mut client =
                ParameterServerClient::connect(format!("http://{address}")).await.unwrap();
            let mut answers =
                client.exchange(stream::iter(frames).chain(stream::pending())).await?.into_inner();
            assert!(answers.message().await?.unwrap().hello.is_some());
            answers.message().await
        });
        assert_eq!(end.unwrap_err().code(), code);
        good.push("w", vec![1.0_f32], Version::new(0)).unwrap();
    }
    assert_eq!(weight(&good), -9.0);
}

#[test]
fn connections_beyond_the_limit_are_turned_away() {
    let mut limits = ServiceLimits::default();
    limits.connections = 1;
    let (_service, address) = listen(plain().limits(limits));
    let first = Arc::new(Remote::connect(&address).unwrap());
    let refused = Remote::connect(&address).unwrap_err();
    assert!(
        matches!(&refused, Error::Unreachable { cause, .. } if cause.contains("has 1 connections")),
        "{refused}"
    );
    // A member's heartbeats need no second one.
    Client::join(first.clone(), "a").unwrap();
    drop(first);
    Remote::builder(&address).wait(Duration::from_mins(1)).connect().unwrap();
}

#[test]
fn with_tls_a_client_of_http_1_reads_the_metrics() {
    let (pem, identity) = certificate();
    let (service, _) = listen(plain().tls(identity).http("127.0.0.1:0"));
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
    for protocols in [vec![], vec![b"http/1.1".to_vec()]] {
        #[allow(deprecated, reason = "the server has the same provider")]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        config.alpn_protocols = protocols;
        let connection =
            ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(
            connection,
            TcpStream::connect(service.http_address().unwrap()).unwrap(),
        );
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.contains("\nparamserve_step 0\n"), "{answer}");
    }
}

#[test]
fn health_turns_off_when_the_server_stops() {
    let (server, builder) = front(ParameterServer::builder());
    let (_service, address) = listen(builder);
    let watch = async {
        let channel = tonic::transport::Endpoint::new(format!("http://{address}"))
            .unwrap()
            .connect()
            .await
            .unwrap();
        let mut news = HealthClient::new(channel)
            .watch(tonic_health::pb::HealthCheckRequest::default())
            .await
            .unwrap()
            .into_inner();
        assert_eq!(news.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
        server.shutdown();
        assert_eq!(news.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    };
    tokio::runtime::Runtime::new().unwrap().block_on(watch);
}
