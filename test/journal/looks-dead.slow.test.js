import { startCluster } from '../support/cluster.js'
import { startSql } from '../support/sql.js'
import { defer, suite } from '../support/suite.js'
import { testLookingDead } from './looks-dead.js'
import { Scene } from './scene.js'

let tests = 0

function onStore(name, start, sceneOf, counter) {
  const test = suite(`an owner that looks dead, ${name}`, { timeoutMs: 120_000 })
  test.before(async (context) => {
    context.server = await start()
    defer(() => context.server.stop({ crash: true }))
  })
  testLookingDead(test, ({ server }) => sceneOf(server), counter)
  test.run()
}

onStore('on a Cluster', startCluster, (cluster) => {
  const scene = new Scene(cluster)
  scene.options.prefix = `t${++tests}:`
  return scene
})

for (const kind of ['postgres', 'mariadb']) {
  async function sceneOf(database) {
    await database.query('DROP TABLE IF EXISTS posts')
    await database.query('CREATE TABLE posts (id integer PRIMARY KEY, likes bigint)')
    const scene = new Scene(database)
    scene.options = { sql: database.url, journalDir: scene.dir, flushInterval: '1h' }
    return scene
  }
  onStore(kind, () => startSql(kind), sceneOf, { sql: { table: 'posts', column: 'likes', missing: 'insert' } })
}
