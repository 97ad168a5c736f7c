import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Outbox } from "effect-rabbitmq/sql"
import { eventually, eventuallyEqual, privateNode, spawnProgram, vhostOn } from "../../support/index.ts"
import { databases } from "../../support/postgres.ts"

const freshDatabase = databases()

const ORDERS = 20_000
const COMMITTED = ORDERS * 0.9
const patiently = { timeout: "4 minutes" }

it.live(
  "20,000 orders, with every process killed again and again, give one result for each that committed",
  () =>
    Effect.gen(function* () {
      const [{ layer, sql, url }, node] = yield* Effect.all([freshDatabase, privateNode()], { concurrency: 2 })
      const vhost = yield* vhostOn(node)
      // Nothing but the inbox keeps a result from being written twice. The sequence shows progress without a scan.
      yield* sql`CREATE TABLE orders (n integer PRIMARY KEY)`
      yield* sql`CREATE TABLE results (n integer, attempt serial)`
      const number = (statement) => Effect.map(statement.values, ([[value]]) => Number(value))
      const poll = (statement) => Effect.delay(number(statement), "30 millis")
      const placed = poll(sql`SELECT coalesce(max(n), 0) FROM orders`)
      const handled = poll(sql`SELECT last_value FROM results_attempt_seq`)

      const start = (role) =>
        spawnProgram(new URL("programs/shop.ts", import.meta.url), {
          args: [role],
          env: { DATABASE_URL: url, RABBITMQ_URL: vhost.url, ORDERS: String(ORDERS) }
        })

      /** Kills a role each time that a wait ends, and gives its last process. */
      const harass = Effect.fnUntraced(function* (role, waits) {
        let program = yield* start(role)
        for (const wait of waits) {
          yield* Effect.raceFirst(wait, program.exit)
          yield* program.signal("SIGKILL")
          expect(yield* program.exit, program.output()).toMatchObject({ signal: "SIGKILL" })
          program = yield* start(role)
        }
        return program
      })
      const past = (progress, marks) => marks.map((mark) => eventually(progress, (value) => value >= mark, patiently))

      // A relay dies at its worst moment: the broker has confirmed rows, and a trigger holds up their DELETE.
      const deleting = sql`SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND query LIKE 'DELETE%'`
      yield* Effect.provide(Outbox.make(), layer)
      yield* sql`CREATE TABLE traps (id bigint)`
      yield* sql`INSERT INTO traps VALUES (3000), (8000), (13000), (17000)`
      yield* sql.unsafe(`CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF (SELECT max(id) FROM gone) >= (SELECT min(id) FROM traps) THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
        RETURN NULL; END $$`)
      yield* sql`CREATE TRIGGER trap AFTER DELETE ON effect_rabbitmq_outbox REFERENCING OLD TABLE AS gone
        FOR EACH STATEMENT EXECUTE FUNCTION trap()`
      yield* (yield* sql.reserve).execute("SELECT 1 FROM pg_advisory_lock(1)", [], undefined)
      const killRelays = Effect.gen(function* () {
        for (let kills = 0; kills < 4; kills++) {
          const relay = yield* start("relay")
          yield* eventually(poll(deleting), (count) => count > 0, patiently)
          yield* relay.signal("SIGKILL")
          yield* relay.exit
          yield* sql`DELETE FROM traps WHERE id = (SELECT min(id) FROM traps)`
          // A session that waits for a lock does not notice that its client is gone.
          yield* sql`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'advisory' AND query LIKE 'DELETE%'`
          yield* eventuallyEqual(poll(deleting), 0)
        }
        yield* Effect.all([start("relay"), start("relay")])
      })

      const killBrokers = Effect.forEach(past(handled, [1500, 7000, 12_000]), (wait) =>
        Effect.andThen(
          wait,
          Effect.promise(() => node.kill().then(node.start))
        )
      )

      const [api] = yield* Effect.all(
        [
          harass("api", past(placed, [2000, 7000, 12_000, 16_000])),
          harass("worker", past(handled, [1000, 6000, 11_000])),
          harass("worker", past(handled, [4000, 9000, 15_000])),
          killRelays,
          killBrokers
        ],
        { concurrency: "unbounded" }
      )
      expect(yield* api.exit, api.output()).toMatchObject({ code: 0 })

      yield* eventuallyEqual(poll(sql`SELECT count(*) FROM effect_rabbitmq_outbox`), 0, patiently)
      const held = Effect.map(vhost.queues, (queues) => queues.filter(({ ready, unacked }) => ready + unacked > 0))
      yield* eventuallyEqual(Effect.delay(held, "200 millis"), [], patiently)
      yield* eventuallyEqual(poll(sql`SELECT count(DISTINCT n) FROM results`), COMMITTED)

      const committed = Array.from({ length: ORDERS }, (_, index) => index + 1).filter((n) => n % 10 !== 0)
      expect((yield* sql`SELECT n FROM orders ORDER BY n`.values).flat()).toEqual(committed)
      expect((yield* sql`SELECT n FROM results ORDER BY n`.values).flat()).toEqual(committed)
    }),
  600_000
)
