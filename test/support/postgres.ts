import { PgClient } from "@effect/sql-pg"
import { Context, Effect, Layer, Redacted } from "effect"
import { SqlClient } from "effect/sql"
import { randomUUID } from "node:crypto"
import { afterAll } from "vitest"
import { type Postgres, type PostgresOptions, startPostgres } from "../../scripts/postgres/launch.ts"

type ClientOptions = Omit<PgClient.PgPoolConfig, "url">

/** A pool of its own, closed when the test ends. `layer` provides that one pool however often it is built. */
export const connectTo = Effect.fnUntraced(function* (url: string, options: ClientOptions = {}) {
  const context = yield* Layer.build(PgClient.layer({ url: Redacted.make(url), ...options }))
  return { url, sql: Context.get(context, SqlClient.SqlClient), layer: Layer.succeedContext(context) }
})

/** A server of the test's own, for crashes. */
export const privatePostgres = (options?: PostgresOptions) =>
  Effect.acquireRelease(
    Effect.promise(() => startPostgres(options)),
    ({ dispose }) => Effect.promise(dispose)
  )

/** Call at the top of a test file. The Effect gives an empty database on a server that the file's tests share. */
export const databases = () => {
  let server: Promise<Postgres> | undefined
  afterAll(async () => (await server?.catch(() => undefined))?.dispose())
  const settings = { fsync: "off", max_connections: "300" }
  return Effect.gen(function* () {
    const { url } = yield* Effect.promise(() => (server ??= startPostgres({ settings })))
    const name = `test_${randomUUID().replaceAll("-", "")}`
    yield* Effect.scoped(Effect.flatMap(connectTo(url), ({ sql }) => sql`CREATE DATABASE ${sql(name)}`))
    return yield* connectTo(url.replace(/postgres$/, name))
  })
}
