//! A body that is either the application's or a refusal's.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

pin_project! {
    #[project = Projection]
    #[derive(Debug)]
    pub(super) enum Content<B> {
        Inner { #[pin] body: B },
        Text { unsent: Bytes },
    }
}

impl<B> Content<B> {
    pub(super) fn text(text: String) -> Self {
        Self::Text { unsent: text.into() }
    }
}

/// Middleware that answers by itself, such as for CORS, needs an empty body of the inner type.
impl<B> Default for Content<B> {
    fn default() -> Self {
        Self::Text { unsent: Bytes::new() }
    }
}

impl<B: Body<Data = Bytes>> Body for Content<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.project() {
            Projection::Inner { body } => body.poll_frame(cx),
            Projection::Text { unsent } if unsent.is_empty() => Poll::Ready(None),
            Projection::Text { unsent } => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(unsent)))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Inner { body } => body.is_end_stream(),
            Self::Text { unsent } => unsent.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Inner { body } => body.size_hint(),
            Self::Text { unsent } => SizeHint::with_exact(unsent.len() as u64),
        }
    }
}
