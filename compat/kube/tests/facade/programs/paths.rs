//! Every public path of kube 5.3 that the facade has. `absent.rs` beside the programs lists the others.
#![allow(unused_imports, deprecated)]

macro_rules! paths {
    ($($($module:ident)::+: $($name:ident)*;)*) => { $(const _: () = { use $($module)::+::{$($name as _),*}; };)* };
}

paths! {
    kube: Api Client Config CustomResource CustomResourceExt Discovery Error KubeSchema Resource ResourceExt
        Result api client config core discovery error prelude runtime;
    kube::api: Api ApiResource Attach AttachParams AttachedProcess DeleteParams DynamicObject Ephemeral
        Evict EvictParams Execute GetParams GroupVersionKind GroupVersionResource ListMeta ListParams Log
        LogParams NotUsed Object ObjectList ObjectMeta PartialObjectMeta PartialObjectMetaExt Patch
        PatchParams Portforward Portforwarder PostParams Preconditions PropagationPolicy Request Resize
        Resource ResourceExt ScaleSpec ScaleStatus TerminalSize TypeMeta ValidationDirective VersionMatch
        WatchEvent WatchParams entry;
    kube::api::entry: CommitError CommitValidationError Entry OccupiedEntry VacantEntry;
    kube::client: APIGroupDiscovery APIGroupDiscoveryList APIResourceDiscovery APISubresourceDiscovery
        APIVersionDiscovery AuthError Body Client ClientBuilder ConfigExt Connection
        DiscoveryGroupVersionKind DynBody RustlsTlsError UpgradeConnectionError middleware retry scope;
    kube::client::middleware: AuthLayer BaseUri BaseUriLayer ExtraHeaders ExtraHeadersLayer;
    kube::client::retry: InvalidBackoff RetryPolicy;
    kube::client::scope: Cluster Namespace NamespacedRef;
    kube::config: AuthInfo AuthProviderConfig Cluster Config Context ExecAuthCluster ExecConfig
        ExecInteractiveMode InClusterError InferConfigError KubeConfigOptions Kubeconfig KubeconfigError
        NamedAuthInfo NamedCluster NamedContext NamedExtension Preferences;
    kube::core: AlreadyOwnedError ApiResource ClusterResourceScope CustomResourceExt DeserializeGuard
        Duration DynamicObject DynamicResourceScope ErrorResponse Expression FinalizerExt GroupVersion
        GroupVersionKind GroupVersionResource ListMerge ListMeta MapMerge Message NamespaceResourceScope
        NamespaceScope NotUsed Object ObjectList ObjectMeta OwnerRefExt ParseExpressionError
        PartialObjectMeta PartialObjectMetaExt Reason Request Resource ResourceExt ResourceScope Rule
        Selector SelectorExt Status StructMerge SubResourceScope TypeMeta Version WatchEvent admission cel
        conversion crd discovery duration dynamic error_boundary finalizers gvk labels metadata object
        owner_ref params request response schema subresource util watch;
    kube::core::admission: AdmissionRequest AdmissionResponse AdmissionReview ConvertAdmissionReviewError
        META_API_VERSION_V1 META_KIND Operation PatchType SerializePatchError;
    kube::core::cel: ListMerge MapMerge MergeStrategy Message Reason Rule StructMerge;
    kube::core::conversion: ConversionRequest ConversionResponse ConversionReview
        ConvertConversionReviewError;
    kube::core::crd: CustomResourceExt MergeError merge_crds v1;
    kube::core::crd::v1: CustomResourceExt MergeError merge_crds;
    kube::core::discovery: ApiCapabilities ApiResource Scope v2 verbs;
    kube::core::discovery::v2: ACCEPT_AGGREGATED_DISCOVERY_V2 APIGroupDiscovery APIGroupDiscoveryList
        APIResourceDiscovery APISubresourceDiscovery APIVersionDiscovery GroupVersionKind;
    kube::core::discovery::verbs: CREATE DELETE DELETE_COLLECTION GET LIST PATCH UPDATE WATCH;
    kube::core::duration: Duration ParseError;
    kube::core::dynamic: ApiResource DynamicObject ParseDynamicObjectError;
    kube::core::error_boundary: DeserializeGuard InvalidObject;
    kube::core::finalizers: FinalizerExt;
    kube::core::gvk: GroupVersion GroupVersionKind GroupVersionResource ParseGroupVersionError;
    kube::core::labels: Expression ParseExpressionError Selector SelectorExt;
    kube::core::metadata: ListMeta ObjectMeta PartialObjectMeta PartialObjectMetaExt TypeMeta;
    kube::core::object: HasSpec HasStatus NotUsed Object ObjectList;
    kube::core::owner_ref: AlreadyOwnedError OwnerRefExt;
    kube::core::params: DeleteParams GetParams ListParams Patch PatchParams PostParams Preconditions
        PropagationPolicy ValidationDirective VersionMatch WatchParams;
    kube::core::request: Error Request;
    kube::core::response: Status StatusCause StatusDetails StatusSummary reason;
    kube::core::response::reason: ALREADY_EXISTS BAD_REQUEST CONFLICT EXPIRED FORBIDDEN GONE INTERNAL_ERROR
        INVALID METHOD_NOT_ALLOWED NOT_ACCEPTABLE NOT_FOUND REQUEST_ENTITY_TOO_LARGE SERVER_TIMEOUT
        SERVICE_UNAVAILABLE STORAGE_READ_ERROR TIMEOUT TOO_MANY_REQUESTS UNAUTHORIZED UNKNOWN
        UNSUPPORTED_MEDIA_TYPE is_known;
    kube::core::schema: OptionalEnum OptionalIntOrString StructuralSchemaRewriter;
    kube::core::subresource: AttachParams EvictParams LogParams Scale ScaleSpec ScaleStatus;
    kube::core::util: Restart;
    kube::core::watch: Bookmark BookmarkMeta WatchEvent;
    kube::discovery: ApiCapabilities ApiGroup ApiResource Discovery Scope group oneshot pinned_group
        pinned_kind verbs;
    kube::discovery::oneshot: group pinned_group pinned_kind;
    kube::discovery::verbs: CREATE DELETE DELETE_COLLECTION GET LIST PATCH UPDATE WATCH;
    kube::error: DiscoveryError Error ErrorResponse Status;
    kube::prelude: NamespacedRef;
    kube::runtime: Config Controller Predicate PredicateConfig WatchStreamExt conditions controller events
        finalizer metadata_watcher predicates reflector utils wait watcher;
    kube::runtime::conditions: And Condition Not Or is_crd_established is_created is_deleted
        is_deployment_completed is_ingress_provisioned is_job_completed is_pod_resized is_pod_running
        is_service_loadbalancer_provisioned;
    kube::runtime::controller: Action Config Controller Error ReconcileReason ReconcileRequest RunnerError
        trigger_owners trigger_self;
    kube::runtime::events: Event EventType Recorder Reporter;
    kube::runtime::finalizer: Error Event finalizer;
    kube::runtime::predicates: annotations finalizers generation labels resource_version;
    kube::runtime::reflector: Lookup ObjectRef ObjectRefExtra ReflectHandle Store reflector store
        store_shared;
    kube::runtime::reflector::store: Store Writer WriterDropped store store_shared;
    kube::runtime::utils: Backoff EventDecode Predicate PredicateConfig Reflect StreamBackoff WatchStreamExt
        predicates;
    kube::runtime::utils::predicates: annotations finalizers generation labels resource_version;
    kube::runtime::wait: Condition Error await_condition conditions delete;
    kube::runtime::wait::conditions: And Condition Not Or is_crd_established is_created is_deleted
        is_deployment_completed is_ingress_provisioned is_job_completed is_pod_resized is_pod_running
        is_service_loadbalancer_provisioned;
    kube::runtime::wait::delete: Error delete_and_finalize;
    kube::runtime::watcher: Config DefaultBackoff Error Event InitialListStrategy ListSemantic Result
        metadata_watcher watch_object watcher;
}
