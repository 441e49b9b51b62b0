//! The proxy's own way out: straight to a host, or through the user's proxy.

use std::time::Duration;

use anyhow::{Result, anyhow};
use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::TcpStream;
use tower_service::Service;

use super::Destination;
use crate::model::Problem;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Upstream(Matcher);

impl Upstream {
    pub fn of_user(configured_proxy: Option<&str>) -> Result<Self> {
        let anywhere = Uri::from_static("https://anywhere.invalid");
        let mut matcher = Matcher::from_env();
        if let Some(proxy) = configured_proxy
            && matcher.intercept(&anywhere).is_none()
        {
            let exceptions = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy"));
            matcher = Matcher::builder()
                .all(proxy)
                .no(exceptions.unwrap_or_default())
                .build_lossy();
        }
        if let Some(proxy) = matcher.intercept(&anywhere)
            && let Some(scheme) = proxy.uri().scheme_str()
            && !["http", "socks5", "socks5h"].contains(&scheme)
        {
            let problem = Problem::new(format!(
                "the sandbox cannot pass connections on to your {scheme}:// proxy"
            ));
            return Err(problem
                .hint(
                    "set HTTPS_PROXY to an http:// or socks5:// address, or pass `--network open`",
                )
                .into());
        }
        Ok(Self(matcher))
    }

    /// The user's proxy for requests of this scheme, if it applies to `destination`.
    pub fn proxy_for(&self, scheme: &str, destination: &Destination) -> Option<Intercept> {
        let uri = uri_of(scheme, destination).ok()?;
        self.0.intercept(&uri).filter(|_| !destination.is_local())
    }
}

fn uri_of(scheme: &str, destination: &Destination) -> Result<Uri> {
    Ok(format!("{scheme}://{}:{}", destination.host, destination.port).parse()?)
}

fn connector() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector
}

pub async fn connect_directly(uri: Uri) -> Result<TcpStream> {
    Ok(connector().call(uri).await?.into_inner())
}

/// A stream of bytes to `destination`.
pub async fn connect(destination: &Destination, proxy: Option<&Intercept>) -> Result<TcpStream> {
    let uri = uri_of("https", destination)?;
    let Some(proxy) = proxy else {
        return connect_directly(uri).await;
    };
    let connected = if proxy.uri().scheme_str() == Some("http") {
        let mut tunnel = Tunnel::new(proxy.uri().clone(), connector());
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        tunnel.call(uri).await.map_err(|error| error.to_string())
    } else {
        let mut socks = SocksV5::new(proxy.uri().clone(), connector());
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        socks.call(uri).await.map_err(|error| error.to_string())
    };
    Ok(connected
        .map_err(|why| anyhow!("your proxy failed: {why}"))?
        .into_inner())
}
