// Nothing here connects: the options are read, and then checked as a Broker would check them.
import { describe, expect, it } from "@effect/vitest"
import { Config, ConfigProvider, Duration, Effect, Redacted, Schedule, Schema } from "effect"
import { Broker, Consumer, WorkQueue } from "effect-rabbitmq"
import { settingsOf } from "../src/internal/connection/settings.ts"
import { everyPrintOf, withEnvironment } from "./support/environment.ts"

const schema = Schema.String

/** `KEY=value` pairs, where `R_` stands for `RABBITMQ_`. */
const variables = (line) =>
  Object.fromEntries([...line.replaceAll(/(?<![A-Z])R_/g, "RABBITMQ_").matchAll(/(\w+)=(\S*)/g)].map((m) => m.slice(1)))

const read = (config, environment) => Effect.runSync(withEnvironment(environment)(config))
const brokerOf = (line, options = {}) => settingsOf(read(Broker.config({ prefix: "AI_", ...options }), variables(line)))

const dials = (line, options) =>
  brokerOf(line, options)
    .endpoints.map(
      ({ host, password, port, tls, username, vhost }) =>
        `${tls ? "tls " : ""}${username}:${Redacted.value(password)}@${host}:${port} ${vhost}`
    )
    .join(", ")

const everything = (prefix) =>
  Config.all({
    broker: Broker.config({ prefix }),
    queue: WorkQueue.config({ prefix, name: "jobs", schema }),
    consumer: Consumer.config({ prefix })
  })

describe("the address", () => {
  it.each([
    ["", "guest:guest@localhost:5672 /"],
    ["R_URL=amqp://u:p@one/v", "u:p@one:5672 v"],
    ["AMQP_URL=amqps://u:p@one", "tls u:p@one:5671 /"],
    ["R_URL=amqp://one AMQP_URL=amqp://two R_HOST=three", "guest:guest@one:5672 /"],
    ["R_URL=amqp://u:p@one,amqps://two:1", "u:p@one:5672 /, tls guest:guest@two:1 /"],
    ["R_HOST=one,two:2,::1 R_PORT=1 R_USER=u R_PASSWORD=p R_VHOST=v", "u:p@one:1 v, u:p@two:2 v, u:p@::1:1 v"],
    ["R_HOST=one R_TLS=TRUE", "tls guest:guest@one:5671 /"]
  ])("of %j is %s", (line, expected) => expect(dials(line)).toBe(expected))

  it.each([
    ["R_URL=amqp://u:p@one:1/v R_PORT=2 R_USER=x R_PASSWORD=y R_VHOST=z", "u:p@one:1 v"],
    ["R_URL=amqp://one R_PORT=2 R_USER=x R_PASSWORD=y/@% R_VHOST=z", "x:y/@%@one:2 z"],
    ["R_URL=amqp://u:p@one,amqp://two R_USER=x R_PASSWORD=y", "u:p@one:5672 /, x:y@two:5672 /"],
    ["R_URL=amqp://one R_TLS=1", "tls guest:guest@one:5671 /"],
    ["R_URL=amqps://one R_TLS=0", "tls guest:guest@one:5671 /"]
  ])("fills only the gaps of a URL: %s", (line, expected) => expect(dials(line)).toBe(expected))

  it.each([
    ["AI_R_HOST=ai R_URL=amqps://u:p@main:1/v", "guest:guest@ai:5672 /"],
    ["AI_R_HOST=ai AI_R_USER=x R_HOST=main R_PORT=1 R_USER=u R_PASSWORD=p", "x:p@ai:1 /"],
    ["AI_AMQP_URL=amqp://ai R_URL=amqp://u:p@main", "guest:guest@ai:5672 /"],
    ["AI_R_URL=amqp://ai R_HOST=main R_PORT=1 R_USER=u R_PASSWORD=p R_VHOST=v R_TLS=1", "guest:guest@ai:5672 /"],
    ['AI_R_URL= AI_R_HOST="" R_URL=amqp://u:p@main', "u:p@main:5672 /"],
    ["AI_R_VHOST=ai AI_R_PASSWORD=y R_URL=amqp://u:p@main/v", "u:y@main:5672 ai"],
    ["AI_R_URL=amqp://ai R_URL=malformed", "guest:guest@ai:5672 /"]
  ])("prefers the prefix, and keeps a URL's login to its own host: %s", (line, expected) =>
    expect(dials(line)).toBe(expected)
  )

  it.each([
    ["R_PORT=tcp://10.0.0.1:5672 R_PORT_5672_TCP=tcp://10.0.0.1:5672", "guest:guest@10.0.0.1:5672 /"],
    ["R_PORT=tcp://[fd00::1]:4369", "guest:guest@fd00::1:5672 /"],
    ["R_PORT=tcp://10.0.0.1:5673 R_HOST=rabbitmq", "guest:guest@rabbitmq:5673 /"],
    ["R_PORT=tcp://10.0.0.1:15672 R_HOST=rabbitmq", "guest:guest@rabbitmq:5672 /"],
    ["R_PORT=tcp://10.0.0.1:5672 R_HOST=rabbitmq R_TLS=true", "tls guest:guest@rabbitmq:5671 /"],
    ["R_PORT=tcp://10.0.0.1:5673 R_URL=amqps://u:p@cloud", "tls u:p@cloud:5671 /"],
    ["R_PORT=tcp://10.0.0.1:5673 AI_R_HOST=ai", "guest:guest@ai:5672 /"],
    ["AI_R_PORT=tcp://10.0.0.1:5673 R_HOST=main R_PORT=1", "guest:guest@main:1 /"]
  ])("works beside a Kubernetes Service: %s", (line, expected) => expect(dials(line)).toBe(expected))

  it.each([
    ["", { url: "amqp://u:p@dev" }, "u:p@dev:5672 /"],
    ["R_PORT=tcp://10.0.0.1:5673", { url: "amqp://u:p@dev" }, "u:p@dev:5672 /"],
    ["R_PASSWORD=y", { url: "amqp://u:p@dev" }, "u:y@dev:5672 /"],
    ["R_HOST=prod", { url: "amqp://u:p@dev" }, "guest:guest@prod:5672 /"],
    ["R_URL=amqp://prod", { host: "dev", port: 1, password: "p" }, "guest:guest@prod:5672 /"],
    ["R_URL=amqp://x:y@prod", { username: "u", password: "p", vhost: "v" }, "x:y@prod:5672 v"],
    ["R_HOST=prod R_USER=x", { host: "dev", username: "u", vhost: "v" }, "x:guest@prod:5672 v"],
    ["R_HOST=dev R_TLS=false", { tls: true }, "guest:guest@dev:5672 /"]
  ])("takes the code's options as defaults: %j over %j", (line, options, expected) =>
    expect(dials(line, options)).toBe(expected)
  )

  it.each(["R_HOST=one R_TLS=true", "R_URL=amqps://one R_TLS=false"])("keeps the code's certificates: %s", (line) => {
    const tls = { ca: "-----BEGIN CERTIFICATE-----" }
    expect(Redacted.value(brokerOf(line, { tls }).endpoints[0].tls)).toEqual(tls)
  })

  it.each([
    [' "quoted" ', ' "quoted" '],
    ["from a file\r\n", "from a file"]
  ])("takes the password %j as %j", (typed, meant) =>
    expect(Redacted.value(read(Broker.config(), { RABBITMQ_PASSWORD: typed }).password)).toBe(meant)
  )
})

describe("Broker.config", () => {
  const waits = (schedule) =>
    Effect.gen(function* () {
      const step = yield* Schedule.toStep(schedule)
      const millis = []
      for (let next; millis.length < 50 && (next = yield* Effect.exit(step(0, undefined)))._tag === "Success";) {
        millis.push(Duration.toMillis(next.value[1]))
      }
      return millis
    }).pipe(Effect.runSync)

  it("takes the heartbeat from its variable, else the URL, else the code", () => {
    const seconds = (line) => brokerOf(line, { heartbeat: "7 seconds" }).endpoints[0].heartbeatSeconds
    const url = "R_URL=amqp://one?heartbeat=20"
    expect([`${url} R_HEARTBEAT=30`, url, "", "AI_R_HEARTBEAT=0 R_HEARTBEAT=30"].map(seconds)).toEqual([30, 20, 7, 0])
  })

  it("switches confirms off, and keeps the code's other options", () =>
    expect(
      brokerOf("AI_R_PUBLISHER_CONFIRMS=off R_PUBLISHER_CONFIRMS=on", { name: "api", publish: { timeout: 5 } })
    ).toMatchObject({ name: "api", publish: { confirm: false, timeout: 5 } }))

  it("builds the reconnect schedule, where 0 attempts is without limit", () => {
    const line = "R_RECONNECT_MAX_ATTEMPTS=4 R_RECONNECT_INITIAL_DELAY=100ms R_RECONNECT_MAX_DELAY=0.3s"
    expect(waits(brokerOf(line).reconnect).map((wait) => Math.ceil(wait / 100))).toEqual([0, 1, 2, 3])
    expect(waits(brokerOf(`${line} AI_R_RECONNECT_MAX_ATTEMPTS=0`).reconnect)).toHaveLength(50)
  })

  it("switches reconnecting off and on, and otherwise keeps the code's choice", () => {
    const reconnect = Schedule.recurs(2)
    expect(brokerOf("R_RECONNECT=false R_RECONNECT_MAX_ATTEMPTS=4", { reconnect }).reconnect).toBeUndefined()
    expect(brokerOf("R_RECONNECT=true", { reconnect }).reconnect).toBe(reconnect)
    expect(brokerOf("R_RECONNECT=true", { reconnect: false }).reconnect).toBeDefined()
    expect(brokerOf("R_RECONNECT_MAX_ATTEMPTS=4", { reconnect: false }).reconnect).toBeUndefined()
  })

  it.each(["R_URL=amqp://u:hunter2@one", "R_URL=amqp://one R_PASSWORD=hunter2", "R_HOST=one R_PASSWORD=hunter2"])(
    "gives options that print no password: %s",
    (line) => expect(everyPrintOf(read(Broker.config(), variables(line)))).not.toContain("hunter2")
  )
})

describe("WorkQueue.config and Consumer.config", () => {
  const code = { schema, name: "jobs", type: "classic", retry: { delays: [1], maxRetries: 9, jitter: 0.5 } }
  const queueOf = (line, options = code) => read(WorkQueue.config({ prefix: "AI_", ...options }), variables(line))

  it("give the code's definition where nothing is set", () => {
    const codec = expect.anything()
    expect(queueOf("")).toEqual({ ...WorkQueue.make("jobs", code), codec })
    expect(queueOf("", { ...code, external: true })).toEqual({ ...WorkQueue.external("jobs", code), codec })
  })

  it("fall back variable by variable", () => {
    const line =
      "AI_R_QUEUE=ai R_QUEUE=main R_EXCHANGE=work AI_R_RETRY_DELAYS= R_RETRY_DELAYS=5s,1m AI_R_RETRY_JITTER=0"
    expect(queueOf(line)).toMatchObject({
      name: "ai",
      exchange: "work",
      type: "classic",
      retry: { delays: [5000, 60_000], maxRetries: 9, jitter: 0 }
    })
    const consumer = Consumer.config({ prefix: "AI_", concurrency: 2, consumerTag: "code", timeout: 5 })
    expect(read(consumer, variables("AI_R_PREFETCH_COUNT=16 R_PREFETCH_COUNT=1 R_CONSUMER_CONCURRENCY=8"))).toEqual({
      concurrency: 8,
      prefetch: 16,
      consumerTag: "code",
      timeout: 5
    })
  })

  it("take none as no retries, and jitter as a percentage", () =>
    expect(queueOf("R_RETRY_DELAYS=none R_RETRY_JITTER=20%").retry).toEqual({ delays: [], maxRetries: 0, jitter: 0.2 }))

  it.each(["AI_", "AI", "ai_"])("take %s as the prefix AI_", (prefix) =>
    expect(queueOf("AI_R_QUEUE=ai R_QUEUE=main", { schema, prefix }).name).toBe("ai")
  )

  it("fail without a name, or with an impossible definition", () => {
    expect(() => queueOf("", { schema })).toThrow("AI_RABBITMQ_QUEUE: it is not set")
    expect(read(Effect.flip(WorkQueue.config({ schema, name: "jobs", layout: "indexed" })), {})).toMatchObject({
      _tag: "ConfigError",
      message: expect.stringContaining("the indexed layout needs the name of its exchange")
    })
  })
})

describe("values as people save them", () => {
  const clean = variables(`R_URL=amqp://u:p@one/v R_TLS=true R_HEARTBEAT=30 R_PUBLISHER_CONFIRMS=false R_QUEUE=resize
    R_EXCHANGE=work R_RETRY_DELAYS=5s,1m30s R_RETRY_JITTER=0.2 R_PREFETCH_COUNT=16 R_CONSUMER_TAG=worker`)
  const summary = ({ broker, consumer, queue }) => [
    broker,
    broker.url.map(Redacted.value),
    consumer,
    { ...queue, codec: 0 }
  ]
  const expected = summary(read(everything(), clean))
  const retyped = (change) => Object.entries(clean).map(([name, value]) => [name, change(value)])

  it.each([
    ["a carriage return", (value) => `${value}\r`],
    ["spaces", (value) => `  ${value.replaceAll(",", " , ")}\t`],
    ["double quotes", (value) => `"${value}"\r`],
    ["single quotes", (value) => ` '${value}'`]
  ])("mean the same with %s", (_, change) =>
    expect(summary(read(everything(), Object.fromEntries(retyped(change))))).toEqual(expected)
  )

  it.each(["", "  ", "\r", '""'])("fall back from a prefixed %j", (blank) => {
    const blanks = Object.fromEntries(retyped(() => blank).map(([name, value]) => [`AI_${name}`, value]))
    expect(summary(read(everything("AI_"), { ...clean, ...blanks }))).toEqual(expected)
  })

  it("mean the same from a .env file", () => {
    const lines = retyped((value) => `"${value}" # why`).map((pair) => `export ${pair.join("=")}`)
    const provider = ConfigProvider.fromDotEnvContents(`\ufeff${lines.join("\r\n\r\n")}`)
    expect(summary(Effect.runSync(everything().parse(provider)))).toEqual(expected)
  })
})

describe("a malformed value", () => {
  const cases = [
    ["AMQP_URL", "amqp://one", "one:5672"],
    ["RABBITMQ_URL", "amqp://one", "amqp://one:port"],
    ["RABBITMQ_HOST", "one", "amqp://one"],
    ["RABBITMQ_PORT", "1", "tcp://"],
    ["RABBITMQ_USER", "u", "u".repeat(256)],
    ["RABBITMQ_VHOST", "v", "two\nlines"],
    ["RABBITMQ_TLS", "true", "ture"],
    ["RABBITMQ_HEARTBEAT", "30", "-1"],
    ["RABBITMQ_PUBLISHER_CONFIRMS", "true", "2"],
    ["RABBITMQ_RECONNECT", "true", "always"],
    ["RABBITMQ_RECONNECT_MAX_ATTEMPTS", "1", "1.5"],
    ["RABBITMQ_RECONNECT_INITIAL_DELAY", "1s", "1000"],
    ["RABBITMQ_RECONNECT_MAX_DELAY", "1s", "0s"],
    ["RABBITMQ_QUEUE", "jobs", "amq.jobs"],
    ["RABBITMQ_QUEUE", "jobs#1", "jobs # the main one"],
    ["RABBITMQ_EXCHANGE", "work", "work # shared"],
    ["RABBITMQ_EXCHANGE", "work", "e".repeat(252)],
    ["RABBITMQ_RETRY_DELAYS", "1s", "1s,".repeat(101)],
    ["RABBITMQ_RETRY_JITTER", "0.2", "20"],
    ["RABBITMQ_PREFETCH_COUNT", "1", "0"],
    ["RABBITMQ_CONSUMER_CONCURRENCY", "1", "1e3"],
    ["RABBITMQ_CONSUMER_TAG", "worker", "t".repeat(256)]
  ]
  const failure = (environment) => read(Effect.flip(Config.withDefault(everything("AI_"), "fell back")), environment)

  it.each(cases)("in %s names the variable that was read, with an example, and never falls back", (name, good, bad) => {
    expect(() => read(everything("AI_"), { [name]: good })).not.toThrow()
    expect(failure({ [name]: bad }).message).toMatch(new RegExp(`Invalid ${name}: .* as in \\S+`))
    expect(failure({ [name]: good, [`AI_${name}`]: bad }).message).toMatch(
      new RegExp(`Invalid AI_${name}: .* as in \\S+`)
    )
  })

  it.each(cases)("in %s is never quoted", (name) => {
    const error = failure({ [name]: "amqp://u:hunter2/@one\rRABBITMQ_PASSWORD=hunter2" })
    expect(error._tag).toBe("ConfigError")
    expect(everyPrintOf(error)).not.toContain("hunter2")
  })
})
