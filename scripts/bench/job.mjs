/** Jobs whose JSON has exactly `bytes` bytes. They fall on 1,000 keys. */
export const jobs = (bytes) => {
  const job = (index, original_path) => ({
    job_id: `job-${String(index).padStart(8, "0")}`,
    asset_id: `asset-${String(index % 1000).padStart(4, "0")}`,
    width: 1024,
    original_path
  })
  const path = "/uploads/".padEnd(bytes - JSON.stringify(job(0, "")).length, "originals/2f9c/")
  return (index) => job(index, path)
}
