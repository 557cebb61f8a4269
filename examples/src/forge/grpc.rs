//! The gRPC API, on the same listener as the rest.

use std::sync::Arc;

use axum::Router;
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};

use self::proto::exports_server::{self, ExportsServer};
use self::proto::{ExportProjectRequest, ExportProjectsRequest};
use super::exports::{Export, Exports};

/// The messages, client and server that are generated from `proto/forge.proto`.
#[allow(missing_docs, clippy::pedantic, reason = "generated code")]
pub mod proto {
    tonic::include_proto!("forge");
}

pub(super) fn routes(exports: Arc<Exports>) -> Router<Arc<Exports>> {
    Router::new().route_service("/forge.Exports/{method}", ExportsServer::new(Grpc(exports)))
}

#[derive(Clone)]
struct Grpc(Arc<Exports>);

impl Grpc {
    async fn export(self, path: String) -> Result<proto::Export, Status> {
        let project = path.parse().map_err(Status::invalid_argument)?;
        let Export { id, project } = self.0.export_project(&project).await?;
        Ok(proto::Export { id, project })
    }
}

#[tonic::async_trait]
impl exports_server::Exports for Grpc {
    type ExportProjectsStream = BoxStream<'static, Result<proto::Export, Status>>;

    async fn export_project(
        &self,
        request: Request<ExportProjectRequest>,
    ) -> Result<Response<proto::Export>, Status> {
        self.clone().export(request.into_inner().path).await.map(Response::new)
    }

    async fn export_projects(
        &self,
        request: Request<ExportProjectsRequest>,
    ) -> Result<Response<Self::ExportProjectsStream>, Status> {
        let (this, paths) = (self.clone(), stream::iter(request.into_inner().paths));
        Ok(Response::new(paths.then(move |path| this.clone().export(path)).boxed()))
    }
}
