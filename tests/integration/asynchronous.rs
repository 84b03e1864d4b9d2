//! Calls can be awaited on any executor, and waited for from inside one.

use polars_maxstorage::{Query, Result, ScanOptions};

use crate::support::*;

async fn write_and_count(service: &Service) -> Result<usize> {
    let (table, rows) = (service.table("t"), batch(&id_frame(10..30)));
    let mut writer = table.writer(rows.schema_ref(), append()).await?;
    writer.write(rows).await?;
    writer.commit().await?;
    let mut batches = table
        .scan(ScanOptions::default())
        .await?
        .read(Query::default())?;
    let mut count = 0;
    while let Some(batch) = batches.next_batch().await? {
        count += batch.num_rows();
    }
    Ok(count)
}

#[test]
fn without_tokio() {
    let service = Service::with_ids(10);
    assert_eq!(
        futures::executor::block_on(write_and_count(&service)).unwrap(),
        30
    );
}

#[test]
fn a_blocking_wait_inside_a_plain_executor() {
    let table = Service::with_ids(10);
    let count = futures::executor::block_on(async { table.table("t").count_rows().wait() });
    assert_eq!(count.unwrap(), 10);
}

#[tokio::test]
async fn on_a_single_threaded_runtime() {
    let service = Service::with_ids(10);
    assert_eq!(write_and_count(&service).await.unwrap(), 30);
    assert_eq!(service.table("t").count_rows().wait().unwrap(), 30);
    let frame = tokio::task::spawn_blocking(move || service.read("t")).await;
    assert_eq!(ids(&frame.unwrap()), up_to(30));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn in_a_spawned_task() {
    let service = Service::with_ids(10);
    let task = tokio::spawn(async move { write_and_count(&service).await });
    assert_eq!(task.await.unwrap().unwrap(), 30);
}
