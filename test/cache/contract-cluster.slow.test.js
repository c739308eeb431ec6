import { contract } from './contract.js'

contract('Cluster')
