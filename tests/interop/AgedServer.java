import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.server.DataTree;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ServerConfig;
import org.apache.zookeeper.server.ZooKeeperServer;

/**
 * A real server with two lock paths whose sequence numbers are about to run out.
 *
 * <p>Under /aged they reach 2^31-1 and repeat. Under /negative they are below zero. The argument is a zoo.cfg.
 */
public final class AgedServer {
    private static final int NUMBERS_LEFT = 2;

    private AgedServer() {}

    /** Serves until it is killed. */
    public static void main(final String[] arguments) throws Exception {
        ServerConfig config = new ServerConfig();
        config.parse(arguments[0]);
        ZooKeeperServer server =
                new ZooKeeperServer(config.getDataDir(), config.getDataLogDir(), config.getTickTime());
        server.setMaxSessionTimeout(config.getMaxSessionTimeout());
        server.startdata();
        DataTree tree = server.getZKDatabase().getDataTree();
        age(tree, "/aged", Integer.MAX_VALUE - NUMBERS_LEFT);
        age(tree, "/negative", Integer.MIN_VALUE);
        ServerCnxnFactory connections = ServerCnxnFactory.createFactory(config.getClientPortAddress(), 0);
        connections.startup(server);
        connections.join();
    }

    private static void age(final DataTree tree, final String path, final int next) throws Exception {
        tree.createNode(path, new byte[0], ZooDefs.Ids.OPEN_ACL_UNSAFE, 0, -1, 0, 0);
        tree.getNode(path).stat.setCversion(next);
    }
}
