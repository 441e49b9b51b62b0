//! An HTTP proxy that goes by the list. It never looks inside an encrypted connection.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{Destination, Network, upstream};
use crate::model::lock;

/// A child that tries names without end must not fill the runner's memory, or the report.
const MOST_REFUSALS: usize = 20;

type Reply = Response<Either<Incoming, Full<Bytes>>>;

pub struct Proxy {
    network: Network,
    refused: Mutex<BTreeSet<Destination>>,
}

impl Proxy {
    pub fn new(network: Network) -> Self {
        Self {
            network,
            refused: Mutex::default(),
        }
    }

    pub fn refused(&self) -> Vec<Destination> {
        lock(&self.refused).iter().cloned().collect()
    }

    pub async fn serve(self: Arc<Self>, client: TcpStream) {
        let service = hyper::service::service_fn(|request| async {
            Ok::<_, Infallible>(self.answer(request).await)
        });
        let connection = hyper::server::conn::http1::Builder::new()
            .preserve_header_case(true)
            .serve_connection(TokioIo::new(client), service);
        // A client is free to hang up.
        let _ = connection.with_upgrades().await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let Some(destination) = Destination::of(request.uri()) else {
            return failure(
                StatusCode::BAD_REQUEST,
                "this is the proxy of ralph's sandbox",
            );
        };
        if !self.network.allows(&destination) {
            return self.refuse(destination);
        }
        let outcome = if request.method() == Method::CONNECT {
            self.tunnel(request, &destination).await
        } else {
            self.forward(request, &destination).await
        };
        outcome.unwrap_or_else(|error| {
            failure(
                StatusCode::BAD_GATEWAY,
                &format!("cannot connect to {destination}: {error:#}"),
            )
        })
    }

    fn refuse(&self, destination: Destination) -> Reply {
        let setting = if destination.is_local() {
            "allow_ports"
        } else {
            "allow_hosts"
        };
        let why = format!(
            "ralph's sandbox does not allow {destination}; only the user can add it to {setting}"
        );
        let mut refused = lock(&self.refused);
        if refused.len() < MOST_REFUSALS && !destination.is_telemetry() {
            refused.insert(destination);
        }
        failure(StatusCode::FORBIDDEN, &why)
    }

    async fn tunnel(&self, request: Request<Incoming>, destination: &Destination) -> Result<Reply> {
        let proxy = self.network.upstream.proxy_for("https", destination);
        let mut server = upstream::connect(destination, proxy.as_ref()).await?;
        tokio::spawn(async move {
            if let Ok(client) = hyper::upgrade::on(request).await {
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut server).await;
            }
        });
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        destination: &Destination,
    ) -> Result<Reply> {
        anyhow::ensure!(
            request.uri().scheme_str() == Some("http"),
            "only http:// is forwarded; use CONNECT"
        );
        // The address was checked, so the header must not name another site on the same server.
        let authority = request.uri().authority().context("there is no host")?;
        let host = authority
            .as_str()
            .rsplit('@')
            .next()
            .unwrap_or_default()
            .parse()?;
        request.headers_mut().insert(HOST, host);
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        request.headers_mut().remove("proxy-connection");
        let server = match self.network.upstream.proxy_for("http", destination) {
            Some(proxy) if proxy.uri().scheme_str() == Some("http") => {
                if let Some(login) = proxy.basic_auth() {
                    request
                        .headers_mut()
                        .insert(PROXY_AUTHORIZATION, login.clone());
                }
                upstream::connect_directly(proxy.uri().clone()).await?
            }
            proxy => {
                let path = request
                    .uri()
                    .path_and_query()
                    .map_or("/", |path| path.as_str());
                *request.uri_mut() = path.parse()?;
                upstream::connect(destination, proxy.as_ref()).await?
            }
        };
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .handshake(TokioIo::new(server))
            .await?;
        tokio::spawn(connection);
        Ok(sender.send_request(request).await?.map(Either::Left))
    }
}

/// `why` is in the status line too, since that is all that most clients show of a refused tunnel.
fn failure(status: StatusCode, why: &str) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(format!("{why}\n"))));
    *reply.status_mut() = status;
    if let Ok(phrase) = ReasonPhrase::try_from(why.as_bytes()) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}
